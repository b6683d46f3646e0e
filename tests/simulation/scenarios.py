"""What happens in a seed. Most scenarios are small and aim at one way to lose an object, so that many seeds can run."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tests.simulation.fleets import DEPENDS_ON, MEMBER
from tests.simulation.kinds import APPLICATION, PVC, WIDGET_CRD
from tests.simulation.manifests import NEVER_READY, Item
from tests.simulation.objects import MARKS, NO_GUARD, automation_of

_SYNC_PHASES = (*["PreSync", "PostSync"] * 3, "Sync", "SyncFail", "PreSync,PostSync", "PreSync,PostSync")
_DELETION_PHASES = ("PreDelete", "PostDelete")
_MARKS = sorted(MARKS)
_RECREATED = ("Force=true", "Replace=true")


class Scenario(NamedTuple):
    name: str
    play: Callable
    weight: int  # its share of the seeds
    storminess: float = 0.1  # the least chance that a seed has any one fault
    duration: float = 6  # roughly, in seconds: mishaps fall within it
    fits_one_namespace: bool = False
    poll_intervals: tuple = (0,)
    has_set: bool = False


SCENARIOS = {}


def scenario(weight, **annotations):
    def register(play):
        SCENARIOS[play.__name__] = Scenario(play.__name__, play, weight, **annotations)
        return play

    return register


@scenario(11, storminess=0.5, duration=20, fits_one_namespace=True)
async def waves(stage):
    """One app with random waves and hooks, in the worst of the storm."""
    random, user, is_deleted = stage.random, stage.user, stage.chance(0.15)
    phases = _SYNC_PHASES + _DELETION_PHASES * 2 * is_deleted

    def new_object():
        options = stage.one_of(*[()] * 10, ("Prune=false",), ("PruneLast=true",))
        return stage.item(stage.one_of("ConfigMap", "ReplicaSet"), wave=random.randint(-1, 2), options=options)

    def push():
        content = len(stage.git.commits) + 1
        kept = [item for item in stage.git.folder("shop") if not stage.chance(0.05 if item.phases else 0.4)]
        changed = [replace(item, content=content) if stage.chance(0.5) else item for item in kept]
        if stage.chance(0.5) or all(item.phases for item in changed):
            changed.append(new_object())
        stage.git.push(shop=changed)
        user.deploy("shop")

    hooks = [stage.hook(random.choice(phases)) for _ in range(random.randint(0, 3))]
    stage.git.push(shop=[new_object() for _ in range(random.randint(1, 4))] + hooks)
    user.create_app("shop", automated=stage.chance(0.5), timeout=random.randint(2, 20) * stage.chance(0.1))
    if not automation_of(user.app("shop")):
        user.sync("shop")
    for _ in range(random.randint(1, 2)):
        stage.world.later(20, push)
    if is_deleted:
        stage.world.later(20, user.delete_app, "shop")
    await asyncio.sleep(25)


@scenario(11, fits_one_namespace=True)
async def second_thoughts(stage):
    """A removal is taken back while its sync runs, or while it is held."""
    user, doomed = stage.user, [stage.item(stage.one_of("ConfigMap", "ConfigMap", "ReplicaSet", PVC))]
    first = stage.items(1, 2) + doomed
    await stage.begin(["shop"], shop=first, former=first)
    stage.commit("shop", remove=doomed, add=stage.delay(0.8))
    stage.deploy("shop")
    await stage.mid_sync("shop")
    match stage.one_of("revert", "revert", "revert", "path", "pin", "prune off", "rollback"):
        case "revert":
            stage.git.push(shop=first)
        case "path":
            user.edit("shop", {"source": {"path": "former"}})
        case "pin":
            user.edit("shop", {"source": {"targetRevision": "c1"}})
        case "prune off" if automation_of(user.app("shop")):
            user.edit("shop", {"syncPolicy": {"automated": {"prune": False}}})
        case _:
            await stage.settle()
            stage.git.push(shop=first)
            user.request("shop", {"prune": True})
            await stage.settle()
            user.request("shop", {"prune": True, "revision": "c2"})
    stage.perhaps_deploy("shop")
    await stage.settle()


@scenario(10, fits_one_namespace=True)
async def trade(stage):
    """An object moves from one app to another, in one commit or after a time in both."""
    traded, is_new = stage.item(stage.one_of("ConfigMap", "ConfigMap", PVC)), stage.chance(0.25)
    await stage.begin(["shop"] if is_new else None, shop=[stage.item(), traded], blog=[stage.item()])
    if stage.chance(0.15):
        stage.world.rates["partial render"] = 0.5
    blog = stage.edited("blog", add=[traded, *stage.delay(0.3)])
    if is_shared := stage.chance(0.4):
        stage.git.push(blog=blog)
    else:
        stage.commit("shop", remove=[traded], blog=blog)
    if is_new:
        stage.create_app("blog")
    stage.perhaps_deploy("blog")
    await stage.pause(stage.one_of(0, 3))
    if is_shared and stage.chance(0.4):
        stage.user.delete_app("shop")
    else:
        if is_shared:
            stage.commit("shop", remove=[traded])
        stage.deploy("shop")
    await stage.settle()


def _make_something(stage, kind="", namespace="shop", owner=None):
    options = (stage.random.choice(_MARKS),) if stage.chance(0.5) else ()
    item = stage.item(kind or stage.one_of("ConfigMap", "ConfigMap", PVC), namespace, options=options)
    stage.stranger.make(item, owner)


async def _remove_while_others_add(stage, doomed, make):
    """Someone else's objects arrive before the commit, during its sync, while it is held, or never."""
    when = stage.one_of("before", "before", "during", "during", "after", "never")
    if when == "before":
        make()
        await stage.pause(2)
    stage.commit("shop", remove=doomed, add=stage.delay(0.8 if when == "during" else 0.1))
    stage.deploy("shop")
    await stage.mid_sync("shop")
    if when == "after":
        await stage.settle()
    if when in ("during", "after"):
        make()
    await stage.settle()


@scenario(9)
async def namespace(stage):
    """A Namespace is pruned, with things in it."""
    team = stage.item("Namespace", wave=stage.one_of(-1, 0, 1))
    own = stage.item(stage.one_of("ConfigMap", "ConfigMap", PVC), team.key.name)
    own = stage.marked(own, stage.random.choice(_MARKS)) if stage.chance(0.2) else own
    neighbour = {"blog": [stage.item(namespace=team.key.name)]} if stage.chance(0.2) else {}
    await stage.begin(shop=[stage.item(), team, own], **neighbour)
    doomed = [team, own] if stage.chance(0.8) else [team]
    await _remove_while_others_add(stage, doomed, lambda: _make_something(stage, namespace=team.key.name))


@scenario(4)
async def definition(stage):
    """A CRD is pruned, with instances of it."""
    crd, own = Item(WIDGET_CRD, wave=stage.one_of(-1, 0)), stage.item("Widget")
    neighbour = {"blog": [stage.item("Widget")]} if stage.chance(0.2) else {}
    await stage.begin(shop=[stage.item(), crd, own], **neighbour)
    doomed = [crd, own] if stage.chance(0.8) else [crd]
    await _remove_while_others_add(stage, doomed, lambda: _make_something(stage, "Widget"))


@scenario(6, fits_one_namespace=True)
async def owner(stage):
    """An object is pruned, and an operator has made others that depend on it."""
    doomed, middle = stage.item(stage.one_of("ConfigMap", "ReplicaSet")), stage.item()
    await stage.begin(shop=[stage.item(), doomed])
    stage.stranger.make(middle, doomed.key)
    await _remove_while_others_add(
        stage, [doomed], lambda: _make_something(stage, owner=stage.one_of(doomed, middle).key)
    )


@scenario(10, fits_one_namespace=True)
async def marks(stage):
    """An object with a mark is pruned, or its app is deleted. The mark is in Git, live, or both."""
    plain, mark, where = stage.item(), stage.random.choice(_MARKS), stage.one_of("both", "Git", "live", "late")
    marked = stage.marked(plain, mark)
    await stage.begin(
        automated=False if where == "Git" else None, shop=[stage.item(), marked if where == "both" else plain]
    )
    if where == "Git":
        stage.commit("shop", add=[marked])
        if stage.chance(0.7):
            stage.user.refresh("shop")
        await stage.settle()
    elif where == "live":
        stage.stranger.mark(plain.key, mark)
    if stage.chance(0.4):
        stage.user.delete_app("shop")
    else:
        stage.commit("shop", remove=[plain], add=stage.items(0, 1) + stage.delay(0.7 * (where == "late")))
        stage.deploy("shop")
    if where == "late":
        await stage.pause(1)
        stage.stranger.mark(plain.key, mark)
    await stage.settle()


@scenario(3, fits_one_namespace=True)
async def last_marks(stage):
    """One push marks an object, perhaps unmarks it again, and removes it. Then it is pruned, or its app is deleted."""
    plain = stage.item(stage.one_of("ConfigMap", "ConfigMap", PVC))
    await stage.begin(shop=[stage.item(), plain])
    for _ in range(stage.random.randint(1, 3)):
        stage.commit("shop", add=[stage.marked(plain, stage.random.choice(_MARKS)) if stage.chance(0.7) else plain])
        stage.commit("shop", remove=[plain] * stage.chance(0.3), add=stage.items(0, 1))
    stage.commit("shop", remove=[plain])
    stage.commit("shop", add=stage.items(0, 1))
    if is_deployed := stage.chance(0.7):
        stage.deploy("shop")
        await stage.settle()
    if not is_deployed or stage.chance(0.4):
        stage.user.delete_app("shop")
    await stage.settle()


@scenario(7, fits_one_namespace=True)
async def volume(stage):
    """A PVC is pruned, renamed, or recreated for a change that it cannot take."""
    options = stage.one_of(("Force=true",), ("Force=true", "ServerSideApply=true"), _RECREATED, (), ())
    claim = stage.item(PVC, options=options + (NO_GUARD,) * stage.chance(0.15))
    others = [stage.item(options=_RECREATED if stage.chance(0.2) else ())]
    await stage.begin(shop=[claim, *others])
    if options:
        stage.commit("shop", add=[replace(claim, storage_class="fast", content=2)])
    else:
        stage.commit("shop", remove=[claim], add=stage.one_of([], [stage.item(PVC)], [stage.item("ReplicaSet")]))
    stage.deploy("shop")
    await stage.settle()
    if stage.chance(0.3):  # which has to ship while the PVC is held
        stage.commit("shop", add=[replace(item, content=3) for item in others])
        stage.deploy("shop")
        await stage.settle()


@scenario(5)
async def typo(stage):
    """A commit moves objects to a Namespace that does not exist."""
    items = stage.items(1, 3) + [stage.item(PVC)] * stage.chance(0.2)
    await stage.begin(shop=items)
    moved = items[stage.one_of(0, 0, -1) :]
    misspelt = [replace(item, key=item.key._replace(namespace="shpo"), wave=stage.one_of(0, 1)) for item in moved]
    stage.commit("shop", remove=moved, add=misspelt)
    stage.deploy("shop")
    await stage.settle(4)
    if stage.chance(0.7):
        stage.git.push(shop=items)
        stage.deploy("shop")


@scenario(5, fits_one_namespace=True)
async def mass_removal(stage):
    """Most of an app's objects go in one commit, or all."""
    items = stage.items(5, 7)
    await stage.begin(shop=items)
    stage.git.push(shop=items[: stage.one_of(0, 1, 1, 1, 2)])
    stage.deploy("shop")
    await stage.settle(4)
    if stage.chance(0.3):
        stage.git.push(shop=items)
        stage.perhaps_deploy("shop")
    await stage.pause(5)


@scenario(8, fits_one_namespace=True, poll_intervals=(0, 0, 10))
async def flaky_renderer(stage):
    """Renders lack objects that Git has."""
    items = stage.items(2, 4)
    if stage.chance(0.5):
        stage.world.renderer.plugins.add("shop")
    await stage.begin(shop=items)
    stage.world.rates |= {"partial render": 0.8, "flaky plugin": stage.one_of(0.3, 0.5, 0.9)}
    stage.git.push(**stage.one_of({}, {"shop": items[1:]}, {"shop": [*items, stage.item()]}))
    stage.deploy("shop")
    await stage.settle()


@scenario(4, fits_one_namespace=True)
async def name_clash(stage):
    """A hook, or an object that is always recreated, has the name of another app's object."""
    theirs = stage.item()
    await stage.begin(shop=[stage.item()], blog=[theirs])
    as_hook = replace(theirs, phases=stage.one_of("PreSync", "PostSync"), policies=stage.one_of("", "HookSucceeded"))
    clash = as_hook if stage.chance(0.6) else replace(theirs, options=_RECREATED)
    stage.commit("shop", add=[clash])
    stage.user.request("shop", {"prune": True})
    await stage.settle(3)
    stage.commit("shop", remove=[clash])
    stage.user.refresh("shop")


@scenario(5)
async def teardown(stage):
    """An app with a Namespace of its own is deleted."""
    team = stage.item("Namespace", wave=stage.one_of(-1, 0, 1))
    inside = stage.item(stage.one_of("ConfigMap", PVC), team.key.name)
    inside = stage.marked(inside, stage.random.choice(_MARKS)) if stage.chance(0.3) else inside
    hooks = [stage.hook(phase, stage.one_of("shop", team.key.name)) for phase in _DELETION_PHASES if stage.chance(0.3)]
    neighbour = {"blog": [stage.item(namespace=team.key.name)]} if stage.chance(0.25) else {}
    await stage.begin(cascades=stage.chance(0.9), shop=[team, inside, *hooks], **neighbour)
    if stage.chance(0.4):
        _make_something(stage, namespace=team.key.name)
    await stage.pause(2)
    stage.user.delete_app("shop")
    if neighbour and stage.chance(0.4):
        stage.world.later(2, stage.user.delete_app, "blog")
    await stage.settle()


def _children(stage, count):
    children = [stage.item(APPLICATION, cascades=stage.chance(0.8)) for _ in range(count)]
    folders = {}
    for child in children:
        item = stage.item(stage.one_of("ConfigMap", PVC))
        folders[child.key.name] = [stage.marked(item, stage.random.choice(_MARKS)) if stage.chance(0.2) else item]
    return children, folders


@scenario(6)
async def app_of_apps(stage):
    """A child app is removed or renamed, or its parent is deleted."""
    children, folders = _children(stage, 6 if stage.chance(0.06) else 1)
    await stage.begin(["root"], root=[stage.item(), *children], **folders)
    match stage.one_of("remove", "remove", "rename", "delete"):
        case "remove":
            stage.commit("root", remove=children)
        case "rename":
            renamed = stage.item(APPLICATION)
            stage.commit(
                "root", remove=children[:1], add=[renamed], **{renamed.key.name: folders[children[0].key.name]}
            )
        case "delete":
            stage.user.delete_app("root")
    stage.deploy("root")
    await stage.settle()


@scenario(2, storminess=0.3, duration=20)
async def everything(stage):
    """Three apps and a Namespace, under random commits, for what the small scenarios have not thought of."""
    random, git = stage.random, stage.git
    team, ((child,), folders) = stage.item("Namespace", wave=-1), _children(stage, 1)

    def new_object():
        kind = stage.one_of("ConfigMap", "ConfigMap", "ReplicaSet", PVC)
        item = stage.item(kind, stage.one_of("shop", "shop", team.key.name))
        return stage.marked(item, random.choice(_MARKS)) if stage.chance(0.15) else item

    shop, blog = [team, child, new_object(), *stage.delay(0.5)], [new_object(), new_object()]
    await stage.begin(["shop", "blog"], shop=shop, blog=blog, **folders)
    for _ in range(random.randint(2, 4)):
        source, target = random.sample(["shop", "blog", child.key.name], 2)
        some = [item for item in git.folder(source) if not item.phases and stage.chance(0.4)]
        movable = [item for item in some if item != child]
        match stage.one_of("remove", "remove", "move", "move", "add", "revert", "by hand", "delete"):
            case "remove":
                stage.commit(source, remove=some)
            case "move":
                stage.commit(source, remove=movable, **{target: stage.edited(target, add=movable)})
            case "add":
                stage.commit(source, add=[new_object()])
            case "revert":
                git.push(**random.choice(list(git.commits.values())))
            case "by hand":
                _make_something(stage, namespace=team.key.name)
            case "delete":
                stage.user.delete_app(source)
        stage.deploy(source)
        stage.perhaps_deploy(target)
        await stage.pause(6)


@scenario(0, fits_one_namespace=True, poll_intervals=(60,))
async def restore(stage):
    """etcd goes back to a backup, perhaps one from the middle of a prune that has since been reverted."""
    dropped, server = stage.item(), stage.world.server
    await stage.begin(automated=True, shop=[*stage.items(2, 3), dropped])
    earliest = server.version
    for change in ({"remove": [dropped]}, {"add": [dropped, stage.item()]}):
        stage.commit("shop", **change)
        stage.deploy("shop")
        await stage.settle()
    reached = server.version
    await stage.world.restore(stage.random.randint(earliest, reached))
    while stage.chance(0.8) and server.version <= reached:  # a busy cluster soon passes its old version
        for _ in range(10):
            stage.stranger.make(stage.item())
    await asyncio.sleep(120)  # until silent watches have been given up


@scenario(4, duration=15, fits_one_namespace=True, has_set=True)
async def fleet(stage):
    """Folders come and go under a set, whose generator fails, leaves apps out, or for a time gives none."""
    world, names = stage.world, [f"{MEMBER}{number}" for number in range(stage.one_of(1, 2, 3, 6))]
    folders = {name: [stage.item(stage.one_of("ConfigMap", "ConfigMap", PVC))] for name in names}
    stage.git.push(**folders)
    stage.user.create_set()
    await stage.settle()
    world.rates |= {"generator outage": stage.one_of(0, 0.3), "partial generation": stage.one_of(0, 0.7)}
    for _ in range(stage.random.randint(1, 3)):
        match stage.one_of("remove", "remove", "nearly all", "revert", "blackout", "nothing"):
            case "remove":
                stage.git.push(**{stage.random.choice(names): []})
            case "nearly all":
                stage.git.push(**dict.fromkeys(names[1:], ()))
            case "revert":
                stage.git.push(**folders)
            case "blackout":
                world.generator.blackout_until = asyncio.get_running_loop().time() + 5
        stage.user.refresh_set()
        await stage.pause(6)
    await asyncio.sleep(max(0, world.generator.blackout_until - asyncio.get_running_loop().time()))


async def _change_all(stage, folders):
    """Commits that change every app. Each app may hear of one late, or never."""
    for content in range(2, stage.random.randint(3, 4)):
        stage.git.push(**{name: [replace(item, content=content) for item in items] for name, items in folders.items()})
        for name in folders:
            if stage.chance(0.6):
                stage.world.later(stage.one_of(0, 3), stage.user.refresh, name)
        await stage.pause(8)


@scenario(2, storminess=0.3, duration=15, fits_one_namespace=True, has_set=True)
async def rolling_sync(stage):
    """A set rolls commits out in two steps."""
    folders = {f"{MEMBER}{number}": [stage.item("ReplicaSet")] for number in range(stage.random.randint(2, 4))}
    stage.git.push(**folders)
    stage.user.create_set(rolling=True)
    await stage.pause(8)
    await _change_all(stage, folders)


@scenario(3, storminess=0.3, duration=15, fits_one_namespace=True)
async def dependencies(stage):
    """A chain of apps is created in any order, changed, and perhaps deleted in any order."""
    names = ["db", "api", "web"][: stage.random.randint(2, 3)]
    folders = {name: [stage.item(stage.one_of("ReplicaSet", "ConfigMap"))] for name in names}
    stage.git.push(**folders)
    for index in stage.random.sample(range(len(names)), len(names)):
        stage.user.create_app(names[index], automated=True, annotations={DEPENDS_ON: " ".join(names[:index][-1:])})
        await stage.pause(1)
    await _change_all(stage, folders)
    for name in stage.random.sample(names, len(names)) if stage.chance(0.3) else ():
        stage.user.delete_app(name)
        await stage.pause(2)


@scenario(3, storminess=0.3, duration=30, fits_one_namespace=True)
async def bad_release(stage):
    """A commit that never becomes Healthy is rolled back. Others follow, and one of them may mend it."""
    web, extra = stage.item("ReplicaSet", wave=0), stage.item(stage.one_of("ConfigMap", PVC))
    stage.git.push(shop=[web, *stage.items(0, 1)])
    stage.user.create_app("shop", automated=True, annotations={"lockstep/auto-rollback": "6s"})
    await asyncio.sleep(6)
    stage.commit("shop", add=[replace(web, content=NEVER_READY), *[extra] * stage.chance(0.6)])
    stage.user.refresh("shop")
    await stage.pause(20)
    stage.git.push()
    stage.user.refresh("shop")
    await stage.pause(10)
    stage.commit("shop", add=[replace(web, content=2)])
    stage.user.refresh("shop")
    await stage.settle()
