"""A team's own workflow and activity, which Temporal's sandbox imports again for each run."""

from datetime import timedelta

from temporalio import activity, workflow


@activity.defn
async def look_up_manager(team: str) -> str:
    return f"head of {team}"


@workflow.defn
class Reimbursement:
    """Uses a flow as it would any child workflow."""

    @workflow.run
    async def run(self, team: str) -> tuple[bool, str]:
        manager = await workflow.execute_activity(look_up_manager, team, start_to_close_timeout=timedelta(minutes=1))
        id = f"{workflow.info().workflow_id}-approval"
        approval = await workflow.start_child_workflow("Approval", {"amount": 40}, id=id, result_type=str)
        await approval.signal("decisions", f"approved by the {manager}")
        return workflow.unsafe.in_sandbox(), await approval
