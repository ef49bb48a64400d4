"""Each seed runs one workload: a scenario that drives some flows, lets them settle and checks its own promises."""

from .channels import Depot, channels, closing
from .counters import Tally, counters
from .groups import Crew, Errand, Member, groups, joins
from .letters import Desk, staged_sends
from .notifications import Publisher, Subscriber, notifications
from .transactions import Account, transactions

WORKLOADS = [channels, closing, counters, staged_sends, notifications, transactions, groups, joins]
FLOWS = [Depot, Tally, Desk, Publisher, Subscriber, Account, Crew, Errand, Member]
