"""Models with loops, and with shapes and branches that follow from values."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord
from graphs import assert_agree
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

f32, i64 = np.float32, np.int64


def node(kind, inputs, outputs, **attributes):
    return helper.make_node(kind, inputs.split(","), outputs.split(","), **attributes)


def graph(nodes, inputs, outputs, **constants):
    """`inputs` has an array for each name, which gives its dtype."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for name, x in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split(",")]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    return helper.make_graph(nodes, "graph", ports, results, weights)


def body(nodes, states, outputs, prefix=""):
    return graph(nodes, {f"{prefix}i": i64(0), f"{prefix}on": np.True_, **states}, outputs)


def model_of(*arguments, **constants):
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph(*arguments, **constants), opset_imports=opsets, ir_version=8)


def load(client, *arguments, **constants):
    return client.load(model_of(*arguments, **constants).SerializeToString(), "dynamic")


def arrays(**values):
    return {name: np.asarray(x) for name, x in values.items()}


class RandomModel:
    """Nested branches and loops over float32 lists, whose lengths follow from their values."""

    def __init__(self, seed):
        self.random, self.count = np.random.default_rng(seed), 0

    def add(self, nodes, kind, *inputs, outputs=1, **attributes):
        names = [f"t{self.count + i}" for i in range(outputs)]
        self.count += outputs
        nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def total(self, nodes, x):
        return self.add(nodes, "ReduceSum", x, keepdims=0)

    def length(self, nodes, x):
        """From 0 to 3, by the values or by the shape of x."""
        if self.random.random() < 0.5:
            number = self.add(nodes, "Cast", self.add(nodes, "Abs", self.total(nodes, x)), to=7)
        else:
            number = self.add(nodes, "Size", x)
        return self.add(nodes, "Mod", number, "four")

    def subgraph(self, seen, depth):
        nodes = []
        return nodes, self.add(nodes, "Identity", self.extend(nodes, seen, depth - 1))

    def branch(self, nodes, seen, depth, x):
        sides = {}
        for side in ("then_branch", "else_branch"):
            inner, result = self.subgraph(seen, depth)
            sides[side] = graph(inner, {}, result)
        return self.add(nodes, "If", self.add(nodes, "Less", self.length(nodes, x), "two"), **sides)

    def loop(self, nodes, seen, depth, x, y):
        prefix = f"l{self.count}_"
        self.count += 1
        inner, result = self.subgraph([*seen, f"{prefix}s"], depth)
        state = self.add(inner, "Slice", result, "start", "end")
        on, total = self.add(inner, "Identity", f"{prefix}on"), self.total(inner, result)
        total = self.add(inner, "Add", total, self.add(inner, "Cast", f"{prefix}i", to=1))
        total = self.add(inner, "Reshape", total, "flat")
        steps = body(inner, {f"{prefix}s": f32(0)}, f"{on},{state},{total}", prefix)
        trips = self.add(nodes, "Add", self.length(nodes, y), "one")
        last, totals = self.add(nodes, "Loop", trips, "yes", x, outputs=2, body=steps)
        return self.add(nodes, "Concat", last, self.add(nodes, "Reshape", totals, "flat"), axis=0)

    def step(self, nodes, seen, depth):
        x, y = self.random.choice(seen[-4:]), self.random.choice(seen)
        match self.random.integers(8 if depth else 6):
            case 0:
                total = self.add(nodes, "Add", x, self.total(nodes, y))
                return self.add(nodes, "Mod", total, "seven", fmod=1)
            case 1:
                return self.add(nodes, "Concat", x, self.add(nodes, "Neg", y), axis=0)
            case 2:
                return self.add(nodes, "Compress", x, self.add(nodes, "Greater", x, "zero"), axis=0)
            case 3:
                found = self.add(nodes, "Squeeze", self.add(nodes, "NonZero", x), "start")
                return self.add(nodes, "Cast", found, to=1)
            case 4:
                end = self.add(nodes, "Reshape", self.length(nodes, y), "flat")
                return self.add(nodes, "Slice", x, "start", end)
            case 5:
                steps = self.add(nodes, "Range", "one", self.length(nodes, x), "one")
                return self.add(nodes, "Concat", y, self.add(nodes, "Cast", steps, to=1), axis=0)
            case 6:
                return self.branch(nodes, seen, depth, x)
        return self.loop(nodes, seen, depth, x, y)

    def extend(self, nodes, seen, depth):
        seen = list(seen)
        for _ in range(self.random.integers(4) + 2 * depth):
            seen.append(self.step(nodes, seen, depth))
        return seen[-1]

    def feeds(self):
        return {name: f32(self.random.integers(-3, 4, self.random.integers(9))) for name in "ab"}

    def model(self):
        nodes = []
        first = self.extend(nodes, ["a", "b"], 2)
        outputs = f"{first},{self.extend(nodes, ['a', first], 1)}"
        numbers = {"one": 1, "two": 2, "four": 4, "start": [0], "end": [6], "flat": [-1]}
        return model_of(
            nodes, self.feeds(), outputs, yes=True, zero=f32(0), seven=f32(7), **numbers
        )


@pytest.mark.parametrize("seed", range(60))
def test_random_models_agree_with_the_reference(local, seed):
    maker = RandomModel(seed)
    proto = maker.model()
    model, reference = local.load(proto.SerializeToString(), "random"), ReferenceEvaluator(proto)
    for _ in range(8):
        feeds = maker.feeds()
        expected = dict(zip(reference.output_names, reference.run(None, feeds), strict=True))
        assert_agree(model(feeds), expected)
        name = reference.output_names[0]
        assert_agree(model(feeds, outputs=[name]), {name: expected[name]})


def test_states_swap_places_and_the_counter_is_one_of_them(client):
    steps = body([], {"p": i64(0), "q": i64(0)}, "on,i,p,q")
    feeds = arrays(n=4, a=10, b=20)
    model = load(client, [node("Loop", "n,,a,b", "y,z,all", body=steps)], feeds, "y,z,all")
    assert_agree(model(feeds), arrays(y=3, z=2, all=[20, 10, 0, 1]))
    assert_agree(model(feeds | arrays(n=-1)), arrays(y=10, z=20, all=i64([])))


def test_a_scan_follows_its_axes_and_directions(local):
    nodes = [node("Mul", "r,w", "p"), node("Add", "s,p", "t")]
    steps = graph(nodes, {"s": f32(0), "r": f32(0), "w": f32(0)}, "t,t")
    ways = {"scan_input_axes": [-1, 0], "scan_input_directions": [1, 0]}
    ways |= {"scan_output_axes": [1], "scan_output_directions": [1], "num_scan_inputs": 2}
    x, weights = np.arange(6, dtype=f32).reshape(2, 3), f32([1, 10, 100])
    feeds = arrays(start=f32([1, 2]), x=x, weights=weights)
    scan = node("Scan", "start,x,weights", "y,all", body=steps, **ways)
    model = load(local, [scan], feeds, "y,all")
    sums = feeds["start"][:, None] + (x[:, ::-1] * weights).cumsum(1)
    assert_agree(model(feeds), {"y": sums[:, -1], "all": sums[:, ::-1]})
    with pytest.raises(tensord.InvalidArgument, match="lengths 3 and 2"):
        model(feeds | {"weights": weights[:2]})


def test_what_a_loop_collects_keeps_its_shape(local):
    steps = body([node("Range", "zero,i,one", "r")], {}, "on,r")
    model = load(local, [node("Loop", "n,", "y", body=steps)], arrays(n=0), "y", zero=0, one=1)
    with pytest.raises(tensord.InvalidArgument, match=r'Loop "y": trip 1 gives \[1\]'):
        model(arrays(n=2))


def counter(client, width):
    """Collects `n` rows, and also gives -x at once."""
    steps = body([node("Neg", "x", "row")], {}, "on,row")
    nodes = [node("Loop", "n,", "rows", body=steps), node("ReduceSum", "rows", "y", keepdims=0)]
    feeds = arrays(n=2**62, x=np.ones(width, f32))
    return load(client, [*nodes, node("Neg", "x", "z")], feeds, "y,z"), feeds


def test_an_endless_loop_ends_at_its_deadline_and_runs_only_if_it_is_wanted(local):
    steps = body([], {"s": f32(0)}, "on,s")
    nodes = [node("Loop", ",,x", "y", body=steps), node("Neg", "x", "z")]
    feeds = arrays(x=f32([1]))
    model = load(local, nodes, feeds, "y,z")
    with pytest.raises(tensord.DeadlineExceeded):
        model(feeds, timeout_ms=50)
    assert_agree(model(feeds, outputs=["z"]), arrays(z=f32([-1])))
    assert model(feeds, outputs=["z"], dry_run=True)["z"].shape == (1,)
    with pytest.raises(tensord.Unsupported, match="dry_run"):
        model(feeds, dry_run=True)


def test_requests_that_fill_the_budget_together_do_not_wait_for_each_other(start_daemon):
    address = start_daemon("--max-memory", "64M").unix

    def call(trips):
        with tensord.connect(address, timeout=60, retries=0) as client:
            try:
                return client.model("dynamic")(feeds | arrays(n=trips))["y"]
            except tensord.Overloaded:
                return None

    with tensord.connect(address, timeout=60) as client:
        model, feeds = counter(client, 1 << 14)
        with pytest.raises(tensord.TooLarge):
            model(feeds)
        with ThreadPoolExecutor(2) as threads:
            assert set(map(repr, threads.map(call, [640, 640]))) <= {"None", repr(call(640))}
        assert call(640) == -640 << 14


def test_a_profile_has_the_steps_of_every_trip(local):
    model, feeds = counter(local, 4)
    _, entries = model(feeds | arrays(n=3), profile=True)
    assert [entry["op"] for entry in entries if entry["label"] == "row"] == ["neg"] * 3


def test_requests_are_not_merged(local):
    proto = model_of([node("NonZero", "x", "y")], arrays(x=f32([0])), "y")
    with pytest.raises(tensord.InvalidArgument, match="max_batch"):
        local.load(proto.SerializeToString(), "dynamic", max_batch=4)


def test_a_view_goes_in_and_the_result_must_fit_out(local):
    model = load(local, [node("NonZero", "x", "y")], arrays(x=f32([0])), "y")
    x = local.empty((8,), f32)
    x[:] = [1, 0, 0, 0, 1, 1, 1, 0]
    assert model({"x": x[::2]})["y"].tolist() == [[0, 2, 3]]
    room = [local.empty((1, 3), i64)]
    assert model({"x": x[::2]}, out=room)["y"].tolist() == [[0, 2, 3]]
    with pytest.raises(tensord.TooLarge):
        model({"x": x}, out=room)


def test_models_and_operators_share_a_pipeline(local):
    finder = load(local, [node("NonZero", "x", "y")], arrays(x=f32([0])), "y")
    steps = local.pipeline()
    first = steps.infer(finder, {"x": steps.relu(f32([1, -1, 2, 3]))})
    second = steps.infer(finder, {"x": steps.cast(first, dtype="float32")})
    got = steps.run([first, steps.add(second, 1)])
    assert [y.tolist() for y in got] == [[[0, 2, 3]], [[1, 1], [2, 3]]]


def test_halves_go_through_branches_and_loops(local):
    sides = {
        "then_branch": graph([node("Neg", "s", "p")], {}, "p"),
        "else_branch": graph([node("Cast", "i", "q", to=10)], {}, "q"),
    }
    steps = body([node("If", "flag", "t", **sides)], {"s": np.float16(0)}, "on,t,t")
    feeds = arrays(n=3, x=np.float16(5), flag=True)
    model = load(local, [node("Loop", "n,,x", "y,all", body=steps)], feeds, "y,all")
    assert_agree(model(feeds), arrays(y=np.float16(-5), all=np.float16([-5, 5, -5])))
    assert model(feeds | arrays(flag=False))["all"].tolist() == [0, 1, 2]
