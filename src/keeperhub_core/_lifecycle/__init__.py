"""The lifecycle of a task: how one operation is sent at most once, and its outcome is learned.

The code here performs no I/O. Each function that needs some is a generator (a ``Flow``): it yields
a command, such as "make this request", and the driver sends back the result.

These terms are used throughout:

    task         One piece of work, named by the user's task id.
    operation    What a task asks KeeperHub to do: a transfer or a contract call.
    record       Everything that the journal stores about a task.
    scope        The base URL and namespace within which a journal keeps task ids apart.
    call         One invocation of a client's method, such as ``hub.transfer(...)``.
    send         One request that can move money. It is *open* until evidence shows what it did.
    attempt      A dry run, the send that follows it, and any repeats of that send.
    execution    KeeperHub's record of a send that it accepted. It is *unsettled* until evidence
                 shows whether it paid. KeeperHub's list of executions calls them *runs*.
    handler      The process on KeeperHub's server that carries out one execution.
    candidate    An execution that no task owns, and that may come from a send whose reply was lost.
    outside run  An execution that no task owns, and that no lost send explains.
    submission   A request, stored in the record, that a worker pay the task.

A task is ``paid``, or ``unresolved`` while it may have moved money. Otherwise it is ``held`` for a
person's approval, ``queued`` for a worker, or ``failed``.

Before a request, a call may have to wait for its turn. No rule here depends on that, and
``_runtime/turns.py`` describes it.

A client that is closing is *draining*: it lets sends finish, and begins no new one.

Read ``loop.py`` first, which chooses the next phase, and then the five phases in order:

    validate.py   Is this the same task, from the same wallet, and do the limits allow it?
    simulate.py   Make a dry run. ``approve.py`` then asks for any approval that is needed.
    execute.py    Make the first send of an attempt. ``send.py`` has the steps of any send.
    recover.py    Repeat a send whose reply was lost, while its idempotency key makes that safe.
    verify.py     Read the execution's status until it proves that the money did or did not move.

Two checks look beyond the task's own record before a new attempt:

    wallet_check.py      Does KeeperHub list an outside run that may have paid it? ``run_list.py``
                         stores the runs, ``lost_sends.py`` picks out the journal's own, and
                         ``outside.py`` compares the rest with the task.
    namesakes.py         Has the wallet used its task id in another scope?

The phases share these:

    state.py             What one call remembers about its task.
    key_protection.py    Whether the idempotency key still makes a repeat safe.
    verdicts.py          What a status reply proves, and whether to look again.
    examine.py           The verdict on one execution. ``node_verifier.py`` asks the user's node.
    outcomes.py          The results that users get.

When the phases can learn no more:

    settle.py            Look for other evidence, in ``candidates.py`` and ``transfer_search.py``.
    resolve.py           Record a person's decision. ``declare_unpaid.py`` checks an "unpaid" first.
    recheck.py           Check an "unpaid" from either again, before it leads to a new send.

A client's methods start in ``entry_points.py``, a worker's attempts in ``_worker.py``, and the
comparison of a whole journal with the wallet in ``audit.py``.
"""
