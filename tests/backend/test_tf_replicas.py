"""Real worker processes on the loopback interface, and replicas within one."""

import json
import os
import socket
import subprocess
import sys

import pytest
import tensorflow as tf

from tests.support.models import generator, random_model, text_gpt2

PROMPTS = [[n + 2] * (n % 3 + 1) for n in range(7)]


def generate(model, prompts=PROMPTS):
    return model.generate(prompts, max_new_tokens=6, seed=1, batch_size=2, verbose=0)


@pytest.fixture(scope="module")
def expected():
    return generate(generator(random_model(), "top_p"))


@pytest.fixture
def launch():
    started = []

    def start(role, count):
        sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in sockets]}
        for index, reserved in enumerate(sockets):
            reserved.close()
            config = json.dumps(
                {"cluster": cluster, "task": {"type": "worker", "index": index}}
            )
            env = {k: v for k, v in os.environ.items() if "THREADS" not in k}
            env |= {"TF_CONFIG": config} if count > 1 else {}
            command = [sys.executable, "-m", __name__, role, str(index)]
            started.append(
                subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
            )
        return started

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.slow
@pytest.mark.turns(6)
@pytest.mark.parametrize(("role", "count"), [("worker", 2), ("local", 1)])
def test_replicas_share_the_prompts_and_all_get_every_answer(
    role, count, launch, expected
):
    reports = [json.loads(x.communicate(timeout=240)[0]) for x in launch(role, count)]
    for report in reports:
        assert report["all"] == expected
        assert report["one"] == expected[:1]
    assert sorted(n for report in reports for n in report["ran"]) == list(range(7))
    assert len({device for report in reports for device in report["devices"]}) == 2


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(6)
def test_the_fast_path_reads_each_devices_own_weights_under_xla(launch):
    (process,) = launch("fast", 1)
    report = json.loads(process.communicate(timeout=240)[0])
    assert report["all"] == generate(generator(text_gpt2(), "top_p"))
    assert len(report["devices"]) == 2


@pytest.mark.slow
@pytest.mark.turns(6)
def test_a_worker_fails_when_another_dies(launch):
    survivor, victim = launch("mortal", 2)
    assert victim.wait(timeout=240) == 9
    assert survivor.communicate(timeout=90)[0] == ""
    assert survivor.returncode != 0


def work(role, index):
    from keras_samplers.generation.runner import Runner

    if role in ("local", "fast"):
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    else:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        if role == "fast":
            model = generator(text_gpt2(), "top_p", jit_compile=True)
        else:
            model = generator(random_model(), "top_p")
    ran = []
    devices = set()
    run = Runner.run

    def watched(runner, part, *args):
        if role == "mortal" and index == 1 and ran:
            os._exit(9)
        ran.extend(part.prompt_indices.tolist())
        devices.add(tf.identity(part.batch.max_new_tokens).device)
        return run(runner, part, *args)

    Runner.run = watched
    report = {"all": generate(model), "ran": list(ran), "devices": list(devices)}
    with strategy.scope():
        print(json.dumps(report | {"one": generate(model, PROMPTS[:1])}))


if __name__ == "__main__":
    work(sys.argv[1], int(sys.argv[2]))
