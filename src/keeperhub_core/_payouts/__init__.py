"""Reading payout files and planning their payment. The public names are in ``payouts``.

A file is read in this order: ``text`` decodes it, ``layout`` finds its header and rows,
``headers`` and ``columns`` decide what each column holds, and ``reader`` turns each row into a
transfer, with ``numbers``, ``assets`` and ``task_ids``. ``other_columns`` checks that the rest of
the file does not contradict that reading. Then ``planner`` compares the rows with the journal.

Two rules apply throughout. Anything that could change an amount or an asset is refused and never
guessed. And however a file is sorted, saved or retyped, each row keeps its task id or is refused.
"""
