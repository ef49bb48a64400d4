"""The public names. Adding or removing one is a decision, so it shows here."""

import flowpost

PUBLIC = """
    Flow Request Context step rpc query on on_close Retry
    Attribute AttributeMap Channel ChannelMap ChannelMessage Join BranchFailure Entity Stream StreamItem
    Wait Timer SubFlow SubFlowResult
    Decision go_to go_to_many dead_end graceful_complete force_complete force_fail complete_if_empty
    Policy Retain TimeToLive ImmediatePublish NoForwarding NoTracing JoinTransaction
    Client connect FlowHandle FlowReference BlockingClient connect_blocking BlockingHandle BlockingReference
    EventStatus Sent Answered Fed Notification Inspection DeadLetter Failure
    FlowPlugin flow_worker serve export_telemetry
"""
ERRORS = """
    FlowpostError DefinitionError UsageError InvalidValue LimitExceeded FinalError Unavailable
    FlowNotFound FlowClosed FlowAlreadyStarted FlowFull FlowFailed FlowStopped FlowTimedOut
    WrongFlowType UnknownFlowType MessageNotFound
    CallFailed CallTimeout CallCycle TransactionAborted EventRefused WatchLagged
"""


def test_exactly_these_names_are_exported_and_each_loads():
    assert sorted(flowpost.__all__) == sorted((PUBLIC + ERRORS).split())
    assert [name for name in flowpost.__all__ if getattr(flowpost, name).__name__ != name] == []


def test_the_errors_share_one_base_class():
    assert [name for name in ERRORS.split() if not issubclass(getattr(flowpost, name), flowpost.FlowpostError)] == []
