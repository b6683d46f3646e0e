from queues.tasks import background_tasks
from reconciler.cluster.applications import Applications
from reconciler.model.application import AppKey
from tests.support.transport import client_for
from tests.support.waiting import eventually


async def test_a_refused_save_enqueues_nothing_so_that_its_retry_backs_off(kube, namespace, fault_proxy):
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop"}}
    await kube.create(head | {"spec": {"project": "default", "destination": {}}}, namespace)
    key, enqueued = AppKey(namespace, "shop"), []
    fault_proxy.fail(403, method="PUT")
    async with client_for(fault_proxy) as client, background_tasks() as tasks:
        applications = Applications(client, namespace, tasks, enqueued.append)
        await eventually(lambda: enqueued)
        for _ in range(3):
            app = await applications.current(key)
            assert not await applications.save(app.with_status(sync={"status": "Synced"}))
    assert enqueued == [key]
