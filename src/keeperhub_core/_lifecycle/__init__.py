"""The lifecycle of a task: how one operation is sent at most once, and its outcome is learned.

The code here performs no I/O. Each function that needs some is a generator (a ``Flow``): it yields
a command, such as "make this request", and the driver sends back the result.

These terms are used throughout:

    task        One piece of work, named by the user's task id.
    operation   What a task asks KeeperHub to do: a transfer or a contract call.
    record      Everything that the journal stores about a task.
    call        One invocation of a client's method, such as ``hub.transfer(...)``.
    send        One request that can move money. It is *open* until evidence shows what it did.
    attempt     A dry run, the send that follows it, and any repeats of that send.
    execution   KeeperHub's record of a send that it accepted. It is *unsettled* until evidence
                shows whether it paid. KeeperHub's list of executions calls them *runs*.
    candidate   An execution that no task owns, and that may come from a send whose reply was lost.
    handler     The process on KeeperHub's server that carries out one execution.

Before a request, a call may have to wait for its turn. No rule here depends on that, and
``_runtime/turns.py`` describes it.

A client that is closing is *draining*: it lets sends finish, and begins no new one.

Read ``loop.py`` first, which chooses the next phase, and then the five phases in order:

    validate.py   Is this the same task, from the same wallet, and do the limits allow it?
    simulate.py   Make a dry run. ``approve.py`` then asks for any approval that is needed.
    execute.py    Make the first send of an attempt. ``send.py`` has the steps of any send.
    recover.py    Repeat a send whose reply was lost, while its idempotency key makes that safe.
    verify.py     Read the execution's status until it proves that the money did or did not move.

Before a new attempt, ``wallet_check.py`` checks that KeeperHub lists no run which paid the task
without this journal's knowledge.

``state.py`` holds what the phases of one call share, and ``key_protection.py`` decides whether a
repeat is safe. When the phases can learn no more, ``settle.py`` looks at the candidates and at the
token's logs. ``resolve.py`` records a person's decision about a task that is still unknown then.
``recheck.py`` checks an "unpaid" from either of them again, before it leads to a new send.
"""
