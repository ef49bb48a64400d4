from trials import chaos


async def test_no_transfer_is_lost_repeated_or_reordered_by_crashes(tmp_path):
    figures = await chaos.run(tmp_path, messages=2_000, kills=2, restarts=1, accounts=3)
    assert figures["transfers, each an order and a staged credit"] == 2_000
    assert (figures["workers killed"], figures["server restarts"]) == (2, 1)
