"""FlowPlugin in a team's existing worker."""

import uuid

import pytest
from approval import Approval, Expense
from team_workflows import Reimbursement, look_up_manager
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter
from temporalio.worker import Replayer, Worker

import flowpost


@pytest.mark.parametrize("converter", [DataConverter.default, pydantic_data_converter], ids=["default", "pydantic"])
async def test_flows_run_beside_sandboxed_workflows_and_their_activities(server, converter):
    temporal, queue = await Client.connect(server.address, data_converter=converter), uuid.uuid4().hex
    own = {"workflows": [Reimbursement], "activities": [look_up_manager]}
    async with Worker(temporal, task_queue=queue, plugins=[flowpost.FlowPlugin([Approval])], **own):
        theirs = await temporal.start_workflow(Reimbursement.run, "sales", id=queue, task_queue=queue)
        approval = flowpost.Client(temporal, task_queue=queue).flow(Approval, f"{queue}-direct")
        await approval.start(Expense(amount=1))
        assert await approval.call(Approval.approve, "kim") == 1
        assert await approval.result() == "approved by kim"
        assert await theirs.result() == (True, "approved by the head of sales")

    replayer = Replayer(workflows=[Reimbursement], plugins=[flowpost.FlowPlugin([Approval])], data_converter=converter)
    for id in (queue, f"{queue}-approval", approval.id):
        await replayer.replay_workflow(await temporal.get_workflow_handle(id).fetch_history())


async def test_a_plugin_belongs_to_one_worker(connection):
    temporal, plugin = await connection(), flowpost.FlowPlugin([Approval])
    async with Worker(temporal, task_queue=uuid.uuid4().hex, plugins=[plugin]):
        with pytest.raises(flowpost.UsageError, match="Make one for each"):
            Worker(temporal, task_queue=uuid.uuid4().hex, plugins=[plugin])
