import asyncio

from readings import Figures, Sensor, simulate


async def test_a_watcher_sees_the_rolling_figures_of_every_reading(host):
    await host.deploy(Sensor)
    sensor = await host.start(Sensor)
    assert await sensor.call(Sensor.figures) is None
    async with sensor.watch(Figures) as live:
        await asyncio.gather(*(sensor.stream(Sensor.readings, float(n)) for n in range(1, 31)))
        seen = [await anext(live) for _ in range(30)]
    assert [each.count for each in seen] == list(range(1, 31))
    assert seen[2] == Figures(count=3, mean=2, low=1, high=3)
    assert seen[-1] == Figures(count=30, mean=25.5, low=21, high=30)


async def test_the_script_prints_a_line_for_each_reading(host, capsys):
    await host.deploy(Sensor)
    await simulate(host.client, readings=5)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["1", "2", "3", "4", "5"]
