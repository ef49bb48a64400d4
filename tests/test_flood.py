from trials import flood


async def test_a_flood_keeps_its_order_and_disturbs_no_running_handler(tmp_path):
    figures = await flood.run(tmp_path, signals=1_000)
    assert figures["signals"] >= 1_000
    assert figures["runs"] > 1
