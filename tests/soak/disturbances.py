"""What happens to the operator: edits, events, kills and API faults, drawn from a seed."""

import random
import time
from collections import Counter
from contextlib import contextmanager

import yaml

from tests.harness import dump
from tests.harness.following import ModuleSource
from tests.soak import modules


class Disturbances:
    def __init__(self, op, proxy, repo, audit, seed):
        self.op, self.proxy, self.modules, self.audit = op, proxy, audit.modules, audit
        self.repo, self.source = repo, ModuleSource(op, repo, interval="5s")
        self.done = Counter()
        self._random = random.Random(seed)
        self.may_restart = True
        self._serial = 0
        self._dropped = []  # what holds data, and no module renders
        self._faults = []  # (when it ends, its rule)

    def begin(self):
        self.op.configure()
        for module in self.modules:
            self._store(module)
        for section in ("global", "modules"):
            self.change_token(section)
        modules.write(self.op, self.repo, self.modules)
        self.op.start(wait=False)

    def one(self):
        kills = self.may_restart
        # Its weight, and the seconds of rest after it.
        choices = [
            (self.edit, 30, 1),
            (self.storm, 3, 2),
            (self.edit_global, 0.7, 15),
            (self.toggle, 10, 1),
            (self.drop_data, 6, 1),
            (self.hand_over, 6, 1),
            (self.change_token, 3, 1),
            (self.blink_flag, 3, 1),
            (self.lose_flags, 0.7, 0),
            (self.empty_config_map, 0.4, 0),
            (self.break_upgrade, 2, 3),
            (self.invalid_section, 2, 0.5),
            (self.events, 20, 1),
            (self.delete_released_object, 4, 1),
            (self.api_fault, 12, 0),
            (self.watch_fault, 8, 0.2),
            (self.commit, 6, 2),
            (self.toggle_git_server, 3, 0),
            (self.delete_module_source, 0.7, 0),
            (self.lose_git_server_at_start, 1 * kills, 0),
            (self.restart_api_server, 0.4, 10),
            (self.kill, 5 * kills, 6),
            (self.kill_between_writes, 12 * kills, 4),
            (self.terminate, 2 * kills, 6),
            *((action, 2 * kills, 6) for action in (self.rename, self.move, self.split, self.move_crd)),
            (self.lose_config_at_start, 1 * kills, 0),
            (self.restart, 3 * kills, 0),
        ]
        ((action, _, rest),) = self._random.choices(choices, [weight for _, weight, _ in choices])
        self.do(action)
        self.rest(rest * self._random.uniform(0.2, 1.8))

    def the_rest(self):
        """So that a short run leaves out none of the ways to lose data."""
        ways = [self.drop_data, self.hand_over, self.rename, self.move, self.split, self.move_crd]
        ways += [self.lose_flags, self.empty_config_map, self.lose_config_at_start, self.restart]
        ways += [self.kill_between_writes, self.commit, self.delete_module_source, self.lose_git_server_at_start]
        return [action for action in ways if not self.done[action.__name__]]

    def do(self, action):
        print(time.strftime("%X", time.gmtime()), action.__name__)
        action()
        self.done[action.__name__] += 1

    def rest(self, seconds):
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            for fault in [fault for fault in self._faults if fault[0] < now]:
                self._faults.remove(fault)
                self.proxy.clear(fault[1])
            time.sleep(min(end - now, 0.2))
        self.proxy.requests.clear()
        self.audit.look()

    def calm(self, enable_all):
        """End the faults, and mend what was broken on purpose."""
        self._faults.clear()
        self.proxy.clear()
        self.repo.relay.clear()
        for module in self.modules:
            if module.settings["broken"] or (enable_all and not module.runs):
                module.enabled |= enable_all
                self._store(module, broken=False, wanted=module.settings["wanted"] or enable_all)

    def _any(self, condition=lambda module: True):
        return self._random.choice([module for module in self.modules if condition(module)])

    def _store(self, module, **settings):
        """As `kubectl edit` does, so that a password which a hook has just stored there stays."""
        self._serial += 1
        module.settings.update(settings, serial=self._serial)
        if not module.runs:
            self.audit.allow_uninstall(module)
        while True:
            live = self.op.configmap("addon-operator")
            data = live.setdefault("data", {})
            data[module.name] = dump(yaml.safe_load(data.get(module.name, "{}")) | module.settings)
            data[f"{module.name}Enabled"] = str(module.enabled).lower()
            reply = self.op.cluster.request("PUT", f"{self.op.configmaps}/addon-operator", json=live)
            if reply.status_code != 409:
                return reply.raise_for_status()

    def edit(self, module=None):
        self._store(module or self._any(), parts=self._random.sample("abcde", self._random.randint(1, 3)), broken=False)

    def storm(self):
        module, pause = self._any(), self._random.choice([0, 0.02, 0.1])
        for _ in range(20):
            self.edit(module)
            time.sleep(pause)

    def edit_global(self):
        self.audit.global_serial = self._serial
        self.op.configure(**{"global": {"serial": self._serial}})

    def toggle(self):
        few_are_off = sum(not module.runs for module in self.modules) < 4
        module = self._any(lambda module: few_are_off or not module.runs)
        for _ in range(self._random.choice([1, 1, 2])):  # twice is a change of mind during the uninstall
            module.enabled ^= not module.scripted
            self._store(module, wanted=module.settings["wanted"] ^ module.scripted)
            time.sleep(self._random.uniform(0, 0.4))

    def break_upgrade(self):
        for module in self.modules:
            if module.settings["broken"]:
                self.edit(module)
        self._store(self._any(), parts=["a", "x"], broken=True)

    def invalid_section(self):
        module = self._any(lambda module: module.number % 2)  # its section holds no password
        self.op.configure(**{module.name: "serial: [unclosed"})
        time.sleep(self._random.uniform(0, 1))
        self.op.configure(**{module.name: module.settings})

    def events(self):
        module = self._any(lambda module: module.watches)
        for _ in range(self._random.choice([1, 1, 3, 15])):
            name = f"seen-{module.number}-{self._random.randrange(5)}"
            if name in module.objects and self._random.random() < 0.3:
                del module.objects[name]
                self.op.cluster.delete(f"{self.op.configmaps}/{name}")
            else:
                module.objects[name] = str(self._random.randrange(10**6))
                self.op.put(name, labels={"watch": f"w{module.number}"}, content=module.objects[name])

    def delete_released_object(self):
        module = self._any()
        self.op.cluster.request("DELETE", f"{self.op.configmaps}/{module.name}-{module.settings['parts'][0]}")

    def drop_data(self):
        """An upgrade drops an object that holds data, or renders one again."""
        if self._dropped and self._random.random() < 0.6:
            self._give(self._any(), [self._dropped.pop(0)])
        elif any(module.settings["data"] for module in self.modules):
            self._dropped.append(self._take(self._any(lambda module: module.settings["data"])))

    def hand_over(self):
        """An object goes from one module to another, in either order."""
        if any(module.settings["data"] for module in self.modules):
            giver = self._any(lambda module: module.settings["data"])
            taker, name = self._any(lambda module: module is not giver), self._random.choice(giver.settings["data"])
            steps = [lambda: self._take(giver, name), lambda: self._give(taker, [name])]
            for step in self._random.sample(steps, 2):
                step()
                time.sleep(self._random.uniform(0, 2))

    def _take(self, module, name=None):
        name = name or self._random.choice(module.settings["data"])
        self._store(module, data=[other for other in module.settings["data"] if other != name])
        return name

    def _give(self, module, names):
        self._store(module, data=module.settings["data"] + names)

    def change_token(self, section=None):
        section = section or self._random.choice(["global", "modules", "modules", "modules"])
        self.audit.tokens[section] = f"t{self._random.randrange(10**6)}"
        modules.set_token(self.op.tree, section, self.audit.tokens[section])

    def blink_flag(self):
        module = self._any(lambda module: module.runs)
        self.op.configure(**{f"{module.name}Enabled": None})
        time.sleep(self._random.uniform(0, 3))
        self._store(module)

    def commit(self):
        """One module's files change, or the revision is faulty and mended a moment later."""
        folder = self._random.choice(sorted(self.repo.tree.modules.glob("*/")))
        if self._random.random() < 0.3:
            self.repo.tree.write("modules/values.yaml", "global: [")
            self.repo.commit()
            self.rest(6)
            self.repo.tree.common()
        self.repo.tree.write(folder / "hooks/notes.txt", str(self._random.random()))
        self.repo.commit(amend=self._random.random() < 0.3)

    def toggle_git_server(self):
        self.repo.relay.away ^= True

    # New images

    @contextmanager
    def _new_image(self):
        """Yields a module to change, one with data if there is any."""
        self._stir()
        self._end()
        in_image = [module for module in self.modules if not module.from_git]
        has_data = [module for module in in_image if module.settings["data"] or module.crds]
        yield self._random.choice(has_data or in_image)
        modules.write(self.op, self.repo, self.modules)
        self.op.start(wait=False)

    def _forget(self, module):
        self.op.configure(**{module.name: None, f"{module.name}Enabled": None})

    def rename(self):
        with self._new_image() as module:
            self._forget(module)
            module.name = f"m{module.number:02}r{self._serial}"
            self._store(module)

    def move(self):
        with self._new_image() as module:
            self.audit.allow_uninstall(module)
            module.namespace = None if module.namespace else self._random.choice(["north", "south"])
            self._store(module)

    def split(self):
        """A new module gets some of another's data. The next time, it is merged into one."""
        with self._new_image() as module:
            if len(self.modules) > modules.COUNT:
                gone = self.modules.pop()
                self._forget(gone)
                heir = self._any()
                heir.crds += gone.crds
                self._give(heir, gone.settings["data"])
            else:
                self.modules.append(modules.Module(13, f"split{self._serial}", module.namespace))
                self._give(self.modules[-1], [self._take(module, name) for name in module.settings["data"][::2]])

    def move_crd(self):
        """Between templates/ and crds/."""
        with self._new_image():
            group = self._random.choice(modules.GROUPS)
            for module in self.modules:
                if group in module.crds:
                    module.crds.remove(group)
                    self._give(module, [group])
                elif group in module.settings["data"]:
                    module.crds.append(self._take(module, group))

    # These start from a settled cluster, since only then is every change of a release a wrong one.

    @contextmanager
    def _untouched(self, by, names=None):
        """No release, of all or of those named, gains or loses a revision meanwhile."""
        self.calm(enable_all=False)
        settled = self.audit.settle()
        time.sleep(3)
        start = len(self.audit.log.read().records)
        yield
        changes = [record for record in self.audit.log.read().records[start:] if names is None or record[1] in names]
        if settled and changes:
            self.audit.note(f"{by} changed releases: {changes}")

    def restart(self):
        with self._untouched("a restart"):
            self._end()
            self.op.start(wait=False)
            self.audit.settle()
            time.sleep(3)

    def lose_flags(self):
        running = [module.name for module in self.modules if module.runs]
        names = self._random.sample(running, 3)
        self._hold(names, [f"{name}Enabled" for name in names])

    def empty_config_map(self):
        self._hold([module.name for module in self.modules if module.runs])

    def _hold(self, names, keys=None):
        with self._untouched("a vanished flag", names):
            data = self.op.configmap("addon-operator")["data"]
            self.op.configure(**dict.fromkeys(keys or data))
            self._see_held(names)
        self.op.configure(**data)

    def delete_module_source(self):
        with self._untouched("a deleted ModuleSource"):
            self.source.delete()
            self._see_held([module.name for module in self.modules if module.runs and module.from_git])
            self.source.create()
            self.audit.settle()

    def lose_git_server_at_start(self):
        with self._untouched("a git server that was away"):
            self._end()
            self.repo.relay.away = True
            self.op.start(wait=False)
            self._see_held([module.name for module in self.modules if module.runs and module.from_git])
            self.repo.relay.clear()
            self.audit.settle()

    def _see_held(self, names):
        def differences():
            phases = self.op.phases()
            yield from (f"{name} is {phases.get(name)}" for name in names if phases.get(name) != "Paused")
            yield from self.audit.business()

        self.audit.wait("modules were not held", differences)
        if self.may_restart and self._random.random() < 0.5:
            self._end()
            self.op.start(wait=False)
            self.audit.wait("modules were not held after a restart", differences)
        time.sleep(3)

    def lose_config_at_start(self):
        with self._untouched("missing config values"):
            self._end()
            collection = self._random.choice([self.op.configmaps, self.op.secrets])
            source = self.op.cluster.get(f"{collection}/addon-operator")
            self.op.cluster.delete(f"{collection}/addon-operator")
            self.op.start(wait=False)
            time.sleep(12)
            metadata = {key: source["metadata"].get(key) for key in ("name", "labels", "annotations")}
            self.op.cluster.create(collection, source | {"metadata": metadata})
            self.audit.settle()

    def api_fault(self):
        proxy, choose = self.proxy, self._random.choice
        when = {"method": choose([None, None, "GET", "PUT", "POST", "PATCH", "DELETE"]), "times": choose([None, 1, 5])}
        faults = [
            lambda: proxy.fail(429, retry_after=1, **when),
            lambda: proxy.fail(500, **when),
            lambda: proxy.fail(503, **when),
            lambda: proxy.garble(**when),
            lambda: proxy.garble(200, agent="addon-operator", **when),
            lambda: proxy.drop(**when),
            lambda: proxy.drop(delivered=True, watch=False, **when),
            # Helm notices silence by HTTP/2's pings, which the proxy does not speak.
            lambda: proxy.stall(agent="addon-operator", times=1),
        ]
        self._faults.append((time.monotonic() + self._random.uniform(1, 5), choose(faults)()))

    def watch_fault(self):
        fault = self._random.choice([self.proxy.drop_watches, self.proxy.expire_watches, self.proxy.stall_watches])
        fault(self._random.choice(["", "labelSelector", "fieldSelector"]))

    def restart_api_server(self):
        self.op.cluster.kill_apiserver()
        self.op.cluster.start_apiserver()

    def kill(self):
        self._stir()
        self.op.kill()
        self._start_again()

    def kill_between_writes(self):
        """The proxy lets a few writes of a change through, and no later one reaches the API server."""
        held = self.proxy.stall(write=True, after=self._random.randrange(12))
        self._random.choice([self.edit, self.toggle, self.drop_data, self.drop_data, self.delete_released_object])()
        deadline = time.monotonic() + 4
        while not held.hits and time.monotonic() < deadline:
            time.sleep(0.05)
        self.op.kill()
        self.proxy.clear(held)
        self._start_again()

    def terminate(self):
        self._stir()
        self.stop()
        self._start_again()

    def stop(self):
        if code := self.op.stop():
            self.audit.note(f"SIGTERM ended the operator with code {code}")

    def _end(self):
        self._random.choice([self.op.kill, self.stop])()

    def _stir(self):
        """So that it ends in the middle of something."""
        self._random.choice([self.edit, self.edit, self.toggle, self.break_upgrade])()
        time.sleep(self._random.uniform(0, 0.8))

    def _start_again(self):
        self._random.choice([self.edit, self.toggle, self.events])()
        self.op.start(wait=False)
