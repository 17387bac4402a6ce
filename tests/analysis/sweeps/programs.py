"""Programs as users write them. Each defines `f(x)`, whose result depends on the number that is written for `K`.

A line `--- name` begins another file. A program may set `grid`, which is {"x": [1, 2, 3]} otherwise.
"""

import contextlib
import decimal
import itertools
import os
import re
import sys
import textwrap
import types
import warnings
from unittest import mock

import mpmath
import numpy as np
import sympy as sp

import replicatk as rk

PROGRAMS = {
    "variable of a module set by the point": """
        import model
        def f(x):
            model.h = x
            return model.field(K)
        --- model.py
        h = 0
        def field(T): return h / T
    """,
    "variable of a module set by the script": """
        import model
        from model import field
        model.h = K
        f = lambda x: field(x)
        --- model.py
        h = 0
        def field(T): return h / T
    """,
    "setter in a module": """
        from model import field, set_h
        def f(x):
            set_h(K * x)
            return field()
        --- model.py
        def set_h(value):
            global h
            h = value
        def field(): return h
    """,
    "module that is handed on": """
        import config
        def field(settings, T): return settings.h / T
        f = lambda x: field(config, x)
        --- config.py
        import threading
        h, lock = K, threading.Lock()
    """,
    "module with computed names": """
        import config
        config.h2 = K
        f = lambda x: getattr(config, f"h{x}", 0) + sum(v for k, v in vars(config).items() if k[0] == "h")
        --- config.py
        import threading
        h1, h2, lock = 5, 0, threading.Lock()
    """,
    "module beside getattr": """
        import config
        f = lambda x: config.h * getattr(x, "real")
        --- config.py
        h = K
    """,
    "module in a dict, with computed names": """
        import config
        table = {"settings": config}
        f = lambda x: getattr(table["settings"], "h") * x
        --- config.py
        h = K
    """,
    "module made by hand": """
        config = types.ModuleType("config")
        config.h = K
        exec("def field(T): return h / T", vars(config))
        def f(x):
            config.g = x
            return config.field(config.g)
    """,
    "module on an axis": """
        import first, second
        second.h = K
        grid = {"model": [first, second], "x": [1, 2]}
        f = lambda model, x: model.field(x)
        --- first.py
        def field(T): return T
        --- second.py
        def field(T): return h / T
    """,
    "module imported in the body": """
        import lib.model
        lib.model.h = K
        def f(x):
            from lib.model import field
            return field(x)
        --- lib/model.py
        h = 0
        def field(T):
            from . import units
            return h / T * units.scale
        --- lib/units.py
        scale = 10
    """,
    "module imported by a computed name": """
        import importlib, model_2
        model_2.h = K
        f = lambda x: importlib.import_module(f"model_{min(x, 2)}").h
        --- model_1.py
        h = 7
        --- model_2.py
        h = 0
    """,
    "folder without an init file": """
        import lib.deep.util
        f = lambda x: lib.deep.util.scaled(x)
        --- lib/deep/util.py
        def scaled(value): return K * value
    """,
    "package with a data file": """
        from pack import Model
        f = Model().energy
        --- pack/__init__.py
        from .model import Model
        --- pack/model.py
        import importlib.resources, logging
        log = logging.getLogger(__name__)
        class Model:
            def energy(self, x):
                log.debug("at %s", x)
                return K * x * float((importlib.resources.files("pack") / "J.txt").read_text())
        --- pack/J.txt
        1.5
    """,
    "functions on an axis": """
        G = 0
        def linear(): return G
        def square(): return K * G**2
        def f(rule, x):
            global G
            G = x
            return rule()
        grid = {"rule": [linear, square], "x": [2, 3]}
    """,
    "objects that axes and function share": """
        class Law: pass
        one, other, table = Law(), Law(), [0]
        grid = {"a": [one, other], "b": {"one": one, "table": table}, "c": {"same": table}}
        f = lambda a, b, c: K * (a is b) + 10 * (b is c) + 100 * isinstance(a, Law)
    """,
    "closures with one cell": """
        def made():
            h = 0
            def put(value):
                nonlocal h
                h = K * value
            return put, lambda: h
        put, get = made()
        f = lambda x: put(x) or get()
    """,
    "dict of parameters": """
        parameters = {"T": 0, "h": K}
        def f(x):
            parameters["T"] = x
            return parameters["h"] / parameters["T"]
    """,
    "views of one array": """
        state = np.zeros((3, 4))[1:]
        q, backwards, turned = state[0], state[1, ::-1], state.T
        def f(x):
            state[:] = K * x * np.arange(8).reshape(2, 4)
            return q @ backwards + turned[3, 0]
    """,
    "annotations": """
        import numpy.typing as npt, typing
        Number = typing.TypeVar("Number")
        def f(x: Number, J: npt.NDArray | npt.ArrayLike = K) -> Number: return J * x
    """,
    "globals by a computed name": """
        h1, h2, h3 = 1, K, 5
        f = lambda x: globals()[f"h{x}"] + eval("h1 * 100")
    """,
    "caches": """
        import functools
        @functools.cache
        def fibonacci(n): return K if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        class Table:
            @functools.cached_property
            def rows(self): return np.arange(4)
            @functools.lru_cache(maxsize=2)
            def row(self, k): return self.rows[k]
        table, memo, lazy = Table(), {}, None
        def f(x):
            global lazy
            lazy = lazy or [1]
            return fibonacci(x) + table.row(x) + memo.setdefault(x, x) + lazy[0]
    """,
    "decorators": """
        import contextlib, functools
        def scaled(value, gain): return gain * value
        helper = functools.update_wrapper(functools.partial(scaled, gain=K), scaled)
        @contextlib.contextmanager
        def opened(): yield 2
        @functools.singledispatch
        def kind(value): return 0
        @kind.register
        def _(value: int): return 10
        plus = np.vectorize(lambda y: y + 1, otypes=[float])
        plus(0)
        @np.errstate(all="ignore")
        def f(x):
            with opened() as two:
                return helper(x) + two + kind(x) + plus(x)
    """,
    "classes": """
        import abc, dataclasses, enum, pickle, typing
        class Kind(str, enum.Enum):
            hot, cold = "hot", "cold"
        class Pair(typing.NamedTuple):
            a: int
        class Base(abc.ABC):
            shift = K
            @abc.abstractmethod
            def energy(self): ...
            @property
            def double(self): return 2 * self.shift
        @dataclasses.dataclass(frozen=True)
        class Model(Base):
            T: float = 1
            terms: list = dataclasses.field(default_factory=list)
            def energy(self): return super().double / self.T
        class Slotted:
            __slots__ = ("a",)
        slotted = Slotted()
        slotted.a = 4
        grid = {"x": [1, 2], "kind": list(Kind)}
        def f(x, kind):
            model = pickle.loads(pickle.dumps(dataclasses.replace(Model(), T=x)))
            return model.energy() + (kind is Kind.hot) + Pair(1).a + slotted.a
    """,
    "subclasses of containers": """
        class Settings(dict): pass
        class Energy(float): pass
        settings, energy, masked = Settings(a=1), Energy(2), np.ma.array([1, 2, 4, 8], mask=np.arange(4) == K)
        settings.scale, energy.unit = 3, 5
        f = lambda x: settings.scale * energy.unit * masked.sum() * x
    """,
    "attribute of a dict": """
        class Settings(dict): pass
        settings = Settings()
        settings.scale = K
        f = lambda x: settings.scale * x
    """,
    "lambdified": """
        z = sp.Symbol("z")
        g, h = sp.lambdify(z, K * sp.sin(z)), sp.lambdify(z, sp.erf(z), "mpmath")
        f = lambda x: g(x) + float(h(x))
    """,
    "implemented function": """
        from sympy.utilities.lambdify import implemented_function
        z = sp.Symbol("z")
        expr = implemented_function("g", lambda value: K * value)(z)
        f = lambda x: sp.lambdify(z, expr)(x)
    """,
    "function of SymPy": """
        class G(sp.Function):
            is_real = True
            def fdiff(self, argindex=1): return K * self.args[0]
        z, y = sp.Dummy("z"), sp.Dummy("z")
        expr = G(z) + y + sp.Function("u")(y)
        f = lambda x: float(expr.diff(z).subs(z, x))
    """,
    "model": """
        s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
        H, drive = rk.Hamiltonian(-K * (s @ J @ s) / 2), rk.interpolate([0, 4], [0, 8])
        f = lambda x: rk.solve(H, T=3 + x).f + float(drive.subs(rk.t, x))
    """,
    "tables": """
        import pandas, scipy.interpolate, scipy.sparse, xarray
        from scipy.stats import norm
        frame, data = pandas.DataFrame({"a": [1, 2, 3, 4]}), xarray.DataArray([1, K, 3, 4], {"k": range(4)})
        spline, law, matrix = scipy.interpolate.CubicSpline([0, 1, 5], [0, 1, 0]), norm(1), scipy.sparse.eye_array(3)
        f = lambda x: frame.a[x] + float(data.sel(k=x)) + spline(x) + law.pdf(x) + norm.cdf(x) + matrix.sum()
    """,
    "part of a library that is imported on its own": """
        import xml.dom.minidom
        f = lambda x: K * len(xml.dom.minidom.parseString("<a/>").toxml())
    """,
    "precision of mpmath": """
        import mpmath
        from mpmath import exp, mp, mpf
        mp.dps = 25 * K - 25
        tiny = mpf("1e-20")
        f = lambda x: float((exp(x * tiny) - 1) / tiny - x) + mp.dps + float(mpmath.pi)
    """,
    "precision of decimal": """
        import decimal
        decimal.getcontext().prec = K
        f = lambda x: float(decimal.Decimal(x) / 7)
    """,
    "errors for overflows and warnings": """
        import warnings
        np.seterr(over="raise")
        warnings.simplefilter("error", UserWarning)
        def f(x):
            try:
                return np.exp(1000) if x == 1 else warnings.warn("careful") or 0
            except (FloatingPointError, UserWarning):
                return K
    """,
    "patched library": """
        import scipy.constants, statistics
        scipy.constants.Boltzmann = K
        statistics.mode = lambda values: 17
        f = lambda x: scipy.constants.Boltzmann * statistics.mode([x])
    """,
    "command line": """
        import argparse
        sys.argv = ["script.py", "--h", "K"]
        def f(x):
            parser = argparse.ArgumentParser()
            parser.add_argument("--h", type=float)
            return parser.parse_args().h / x
    """,
    "environment": """
        from os import environ
        os.environ["FIELD_1"] = "K"
        f = lambda x: float(environ.get(f"FIELD_{x}", 0))
    """,
    "unset environment": """
        if K == 3:
            os.environ["FIELD"] = "3"
        f = lambda x: float(os.getenv("FIELD", 0))
    """,
    "file of NumPy": """
        np.save("field.npy", K)
        f = lambda x: np.load("field.npy") / x
    """,
    "file behind a cache": """
        import functools
        np.savetxt("field.txt", [K])
        @functools.cache
        def field(): return np.loadtxt("field.txt")
        field()
        f = lambda x: field() / x
    """,
    "file of HDF5": """
        import h5py
        with h5py.File("field_1.h5", "w") as file:
            file["h"] = K
        def f(x):
            with h5py.File(f"field_{min(x, 1)}.h5") as file:
                return file["h"][()] / x
    """,
    "saved result": """
        rk.save({"h": K}, "field.nc")
        f = lambda x: rk.load("field.nc")["h"].item() / x
    """,
    "file read by a thread": """
        from concurrent.futures import ThreadPoolExecutor
        np.save("field.npy", K)
        def f(x):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(np.load, "field.npy").result() / x
    """,
    "file that appears": """
        import pathlib
        if K == 3:
            pathlib.Path("flag").touch()
        f = lambda x: x + pathlib.Path("flag").exists()
    """,
    "files by a pattern": """
        import glob, pathlib
        pathlib.Path(f"sample_{K}.dat").touch()
        f = lambda x: len(glob.glob("sample_*.dat")) + len(list(pathlib.Path().glob("*.dat")))
    """,
    "files of a folder": """
        os.makedirs("samples/K", exist_ok=True)
        f = lambda x: len(os.listdir("samples"))
    """,
    "module that only the points import": """
        import importlib
        from common import one
        f = lambda x: importlib.import_module("late").h * x * one()
        --- late.py
        from common import two
        h = K * two
        --- common.py
        two, one = 2, lambda: 1
    """,
    "output files": """
        import h5py, pathlib, tempfile
        def f(x):
            with tempfile.NamedTemporaryFile() as scratch:
                open(scratch.name).close()
            pathlib.Path("figures").mkdir(exist_ok=True)
            np.save(f"figures/{x}.npy", x)
            with open("log.txt", "a") as log, tempfile.TemporaryDirectory() as folder:
                print(x, file=log)
                with h5py.File(os.path.join(folder, "scratch.h5"), "w") as file:
                    file["x"] = x
            return K * np.load(f"figures/{x}.npy")
    """,
    "compiled": """
        import model, numba
        model.h = K
        @numba.vectorize(["float64(float64)"])
        def half(y): return y / 2
        @numba.njit
        def f(x): return model.field(x) + half(1.0)
        --- model.py
        import numba
        h = 0
        @numba.njit
        def field(T): return h / T
    """,
}
# Those that compile, or load a large library.
SLOW = {"compiled", "model", "tables"}


@contextlib.contextmanager
def started(name, folder, k=2, remarks=False):
    """The variables of the script after it has run in this folder. Afterwards the process is as it was.

    With `remarks`, each file of code gets comments, docstrings and variables that nothing uses.
    """
    text = re.sub(r"\bK\b", str(k), textwrap.dedent(PROGRAMS.get(name, name)))
    parts = ["script.py", *re.split(r"^--- (.*)\n", text, flags=re.M)]
    for file, content in zip(parts[::2], parts[1::2], strict=True):
        if remarks and file.endswith(".py"):
            content = re.sub(r"^( *)def .*:\n", r'\g<0>\1    """Words."""\n\n', "# A comment\n\n" + content, flags=re.M)
            is_all_counted = "computed" in name or "only the points" in name
            content += "" if is_all_counted else "\nunrelated = object()\n"
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(content)
    script = types.ModuleType("__main__")
    vars(script).update(np=np, sp=sp, rk=rk, os=os, sys=sys, types=types, grid={"x": [1, 2, 3]})
    before, main = set(sys.modules), sys.modules["__main__"]
    with contextlib.ExitStack() as stack:
        for context in (
            contextlib.chdir(folder),
            mock.patch.dict(os.environ, {"SLURM_JOB_ID": str(int(remarks))}),
            mock.patch.multiple(sys, argv=["script.py"], path=[str(folder), *sys.path], dont_write_bytecode=True),
            mock.patch("scipy.constants.Boltzmann", 0.5),
            mock.patch("statistics.mode", None),
            mpmath.workdps(15),
            decimal.localcontext(),
            np.errstate(),
            warnings.catch_warnings(),
        ):
            stack.enter_context(context)
        try:
            sys.modules["__main__"] = script
            exec(compile((folder / "script.py").read_text(), folder / "script.py", "exec"), vars(script))
            yield script
        finally:
            sys.modules["__main__"] = main
            for new in set(sys.modules) - before:
                place = getattr(sys.modules[new], "__file__", None) or str(sys.modules[new].__spec__)
                if str(folder) in place:
                    del sys.modules[new]


def plain_loop(script):
    axes = {name: list(x.values() if isinstance(x, dict) else x) for name, x in script.grid.items()}
    return [float(script.f(**dict(zip(axes, point, strict=True)))) for point in itertools.product(*axes.values())]
