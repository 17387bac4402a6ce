"""Any dataset as one that netCDF holds and that no reader reinterprets, and back.

netCDF has few types and strict names, and its readers act on some attributes: `scale_factor` multiplies the numbers.
What it cannot take as it is gets a readable stand-in, and one of the attributes below says how to undo that.
"""

import hashlib
import json
import re
from collections.abc import Collection, Hashable, Mapping

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput, quoted
from replicatk.language.text import unused_name
from replicatk.results import literals
from replicatk.results.values import INTEGER_LIMIT, Attributes, converted, exact_array, is_text

# Of the file: the true name of each variable or dimension that has another one there.
_NAMES = "escaped_names"
# Of the file or a variable: a list of the name in the file, the true name and the true value of some attributes.
_ATTRIBUTES = "exact_attributes"
# Of a variable: NumPy's name for its type, where reading gives another. With `_LITERALS`, each entry is a JSON text.
_TYPE, _LITERALS = "exact_type", "exact_entries"

# What netCDF does not allow in a name. xarray lists coordinates with spaces between them, so theirs have none.
_ILLEGAL = r"^\W|^_(?=[/%])|[/%\x00-\x1f\x7f\ud800-\udfff]| $"
# A name also has fewer bytes than this. A longer one keeps its start, at up to four bytes a character, and gets a hash.
_NAME_BYTES, _KEPT_CHARACTERS, _HASH_DIGITS = 256, 50, 16
# Nor does it allow a NUL in text, or what UTF-8 cannot encode.
_ILLEGAL_IN_TEXT = re.compile(r"[\x00\ud800-\udfff]")
# The attributes on which xarray, netCDF4-python, HDF5 or this module act. So they do on any that begins with `_`.
_PACKING = ("scale_factor", "add_offset", "missing_value")
_ACTIVE = {
    *_PACKING,
    *("valid_min", "valid_max", "valid_range", "coordinates", "bounds", "calendar", "dtype", "least_significant_digit"),
    *("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"),
    *(_NAMES, _ATTRIBUTES, _TYPE, _LITERALS),
}
_UNIT_OF_TIME = re.compile(r"since|^(day|hour|minute|(milli|micro|nano)?second)s$")


def encoded(data: xr.Dataset) -> xr.Dataset:
    variables = {name: _encoded_variable(variable) for name, variable in data.variables.items()}
    everything = dict.fromkeys([*data.variables, *data.dims])
    names: dict[Hashable, str] = {}
    for name in everything:
        if (escaped := _escaped(name, name in data.coords)) != name:
            names[name] = unused_name([escaped], {*map(str, everything.keys() - {name}), *names.values()})
    result = _assembled(variables, data.coords, _encoded_attributes(data.attrs)).rename(names)
    if names:
        result.attrs[_NAMES] = json.dumps({new: json.loads(literals.as_json(old)) for old, new in names.items()})
    return result


def decoded(raw: xr.Dataset) -> xr.Dataset:
    """From the content of a file, on whose attributes nothing has acted yet."""
    is_ours = "format_version" in raw.attrs
    labels = {name: _taken_labels(variable) if is_ours else {} for name, variable in raw.variables.items()}
    times = xr.coders.CFDatetimeCoder(time_unit="s")  # or a finer unit, where the file needs that
    data = xr.decode_cf(raw, decode_times=times, decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False))
    variables = {name: _decoded_variable(variable, labels[name]) for name, variable in data.variables.items()}
    attributes = dict(data.attrs)
    names = json.loads(attributes.pop(_NAMES, "{}")).items()
    data = _assembled(variables, data.coords, _decoded_attributes(attributes))
    present = {*data.variables, *data.dims}
    return data.rename({new: literals.from_json(json.dumps(old)) for new, old in names if new in present})


def _assembled(
    variables: Mapping[Hashable, xr.Variable], coordinates: Collection[Hashable], attributes: Attributes
) -> xr.Dataset:
    own = {name: variable for name, variable in variables.items() if name not in coordinates}
    return xr.Dataset(own, {name: variables[name] for name in coordinates}, attributes)


def _taken_labels(variable: xr.Variable) -> Attributes:
    """Take out the attributes that the user set and release 0.3.0 wrote as they were, so that they change nothing.

    Those that xarray's own `.to_netcdf` sets stay: it packs into short integers, and gives dates a calendar.
    """
    attributes = variable.attrs
    is_packed = variable.dtype.kind in "iu" and variable.dtype.itemsize < 8
    names = [] if is_packed else list(_PACKING)
    if "calendar" not in attributes and "dtype" not in attributes:
        names.append("units")
    return {name: attributes.pop(name) for name in names if name in attributes}


def _encoded_variable(variable: xr.Variable) -> xr.Variable:
    values, attributes = np.asarray(variable.values), _encoded_attributes(variable.attrs)
    dtype = values.dtype
    if dtype.kind in "mM":
        if "units" in variable.attrs:  # the file needs that name for the unit in which it counts
            attributes = _encoded_attributes(variable.attrs, also_active="units")
        attributes[_TYPE] = dtype.name
    elif dtype.char in "egG":  # readers crash on floats of the sizes that netCDF lacks
        with np.errstate(over="ignore"):
            doubles = values.astype(complex if dtype.kind == "c" else float)
        attributes[_TYPE] = dtype.char
        if np.array_equal(doubles, values, equal_nan=True):
            values = doubles
        else:
            values, attributes[_LITERALS] = _as_literals(values), 1
    elif dtype.kind in "OUT" and not (is_text(values) and not _ILLEGAL_IN_TEXT.search("".join(values.flat))):
        values, attributes[_LITERALS] = _as_literals(values), 1
    return xr.Variable(variable.dims, values, attributes)


def _as_literals(values: np.ndarray) -> np.ndarray:
    texts = []
    for entry in values.flat:
        texts.append(literals.as_json(entry))
        if texts[-1].startswith('"') and not isinstance(entry, str):
            raise InvalidInput(f"netCDF cannot hold `{quoted(entry)}`. Use arrays of numbers or text.")
    return np.array(texts, dtype=object).reshape(values.shape)


def _decoded_variable(variable: xr.Variable, labels: Mapping[Hashable, object]) -> xr.Variable:
    values, attributes = variable.values, {**variable.attrs, **labels}
    if attributes.pop(_LITERALS, None):
        values = np.fromiter(map(literals.from_json, values.flat), object).reshape(values.shape)
    if dtype := attributes.pop(_TYPE, None):
        values = converted(exact_array(values), np.dtype(dtype))
    return xr.Variable(variable.dims, values, _decoded_attributes(attributes))


def _encoded_attributes(attributes: Mapping[Hashable, object], also_active: str = "") -> Attributes:
    stored: Attributes = {}
    changed = []
    for name, value in attributes.items():
        title, shown = _escaped(name, is_coordinate=False), _readable(value)
        is_time = name == "units" and _UNIT_OF_TIME.search(str(shown))
        if title in _ACTIVE or title == also_active or title.startswith("_") or is_time:
            title = f"{title}_attribute".lstrip("_%")
        if title != name:
            title = unused_name([title], {*map(str, attributes), *map(str, stored)})
        stored[title] = shown
        is_kept = shown is value or (isinstance(value, np.number) and not isinstance(shown, str))
        if title != name or not is_kept:
            changed.append([title, name, value])
    if changed:
        stored[_ATTRIBUTES] = literals.as_json(changed)
    return stored


def _readable(value: object) -> str | int | float:
    """What other readers see of an attribute. It is the value itself if netCDF takes that."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf":
        value = value.tolist()
    if isinstance(value, int):
        return int(value) if abs(value) < INTEGER_LIMIT else literals.as_json(value)
    if isinstance(value, float) or (isinstance(value, str) and not _ILLEGAL_IN_TEXT.search(value)):
        return value
    try:
        return json.dumps(value, default=str)
    except (TypeError, ValueError):  # keys that JSON lacks, or very long integers
        return literals.as_json(value)


def _decoded_attributes(stored: Mapping[Hashable, object]) -> Attributes:
    listed = literals.from_json(str(stored.get(_ATTRIBUTES, "[]")))
    changed = {title: (name, value) for title, name, value in listed}
    plain = {name: x.item() if isinstance(x, np.generic) else x for name, x in stored.items() if name != _ATTRIBUTES}
    return dict(changed.get(title, (title, value)) for title, value in plain.items())


def _escaped(name: Hashable, is_coordinate: bool) -> str:
    def code(match: re.Match[str]) -> str:
        return ("_%" if match.start() == 0 else "%") + f"{ord(match[0]):02X}"

    text = re.sub(rf"{_ILLEGAL}|\s" if is_coordinate else _ILLEGAL, code, str(name)) or "unnamed"
    if len(text.encode()) < _NAME_BYTES:
        return text
    return f"{text[:_KEPT_CHARACTERS]}%{hashlib.sha256(text.encode()).hexdigest()[:_HASH_DIGITS]}"
