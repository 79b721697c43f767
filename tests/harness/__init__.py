"""Runs the real core against the model of KeeperHub, on a virtual clock.

``driver``          Carries out the core's commands for any number of calls.
``client``          The client's methods on the driver, for tests that read like user code.
``faults``          What can go wrong with a command, apart from the model's own faults.
``network``         Delivers requests to the model, at once or late.
``world``           The driver under the judge, for the search, Hypothesis and the fuzzer.
``judge``           Checks every command and outcome against the model's ledger.
``approval_judge``  The judge's rules for approvals and the pause switch.
``replies``         What a reply proves, read without the SDK's decoders.
``operations``      The transfers and contract calls that the judged runs make.
``person``          A person who resolves a task according to what the chain shows.
``node``            A JSON-RPC node that answers from the model's ledger.
"""
