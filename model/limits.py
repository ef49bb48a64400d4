"""The limits that users can meet. Each leaves room below one of Temporal's own."""

KIB = 1024
MIB = 1024 * KIB

VALUE_BYTES = 256 * KIB
VALUE_DEPTH = 150
NAME_LENGTH = 200  # of a message id or a map key
ERROR_LENGTH = 2_000

STATE_BYTES = MIB  # attributes, entities, stored notifications and subscriptions together
TURN_INPUT_BYTES = MIB
TURN_EFFECTS_BYTES = 1536 * KIB

OUTBOX_SENDS = 20_000
OUTBOX_BYTES = 4 * MIB
EXECUTIONS = 5_000
EXECUTION_BYTES = 4 * MIB  # the inputs of all unfinished steps
CHANNEL_KEYS = 5_000  # non-empty queues

RECEIPT_SECONDS = 24 * 3600.0
RECEIPTS = 5_000
RESPONSE_BYTES = 512 * KIB  # kept for repeats; past it the oldest go, and their ids stay
CLIENT_LANES = 1_000

PAGE_MESSAGES = 100
PAGE_BYTES = 256 * KIB
WATCH_BACKLOG = 10_000
WATCH_BYTES = 32 * MIB
CALL_SECONDS = 60.0
TURN_CALL_SECONDS = 30.0


def too_large(what: str, size: int, limit: int, unit: str = "bytes") -> str:
    return f"{what}: {size:,} {unit}, and the limit is {limit:,}"
