"""Whatever the input, the parsers give a Config or a ConfigError, and neither shows the password."""

import json
from urllib.parse import quote

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aiolocks.config import keys, parse_target
from aiolocks.config.options import PLAIN_OPTIONS, TLS_OPTIONS
from aiolocks.errors import ConfigError
from tests.config.conftest import SECRET, assert_keeps_secret

seeded = settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def joined(*pieces):
    return st.lists(st.sampled_from(pieces) | st.characters(exclude_categories=["Cs"]), max_size=6).map(
        "".join
    )


schemes = st.sampled_from(["redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel", "memory"])
url_noise = joined(
    *"@/#?:&=%[],. 1a", "%00", "%ff", "\ud800", *(f"?{n}=" for n in PLAIN_OPTIONS + TLS_OPTIONS)
)
file_noise = joined(*"!&*{}[]\"'#,|>%@\t\\ ", "${", ":-", "\\U", "\\ud800", "---")
words = st.sampled_from(
    ["redis://a", "rediss://b:1", "unix:///c", "memory://", "1", "true", "NONE", "\0", ""]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | file_noise,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("class") | words, inner, max_size=2),
    max_leaves=3,
)


def sections(*names):
    return st.dictionaries(st.sampled_from(names), values, max_size=2)


def check(parse, *arguments):
    try:
        config = parse(*arguments)
    except ConfigError as error:
        assert_keeps_secret(error)
    else:
        assert SECRET not in repr(config)
        assert not any(endpoint.connection().is_connected for endpoint in config.endpoints)


@seeded
@given(schemes, st.sampled_from(["", "cache", "cache/1", "/run/r"]), url_noise)
def test_any_url(scheme, start, rest):
    check(parse_target, f"{scheme}://{start}{rest}")


@seeded
@given(schemes, url_noise, url_noise, st.sampled_from(["cache", "cache:1/2", "/run/r"]))
def test_any_unescaped_password_in_a_url(scheme, before, after, place):
    check(parse_target, f"{scheme}://user:{before}{SECRET}{after}@{place}")


@seeded
@given(file_noise, file_noise, st.sampled_from(["a.yaml", "a.json"]))
def test_any_unescaped_password_in_a_file(load, before, after, name):
    # The dash keeps the password from reading as a variable's name, which a message must give.
    password = f"{before}-{SECRET}{after}"
    text = f"singleServerConfig:\n  address: redis://a\n  password: {password}\n"
    if name == "a.json":
        text = f'{{"singleServerConfig": {{"address": "redis://a", "password": "{password}"}}}}'
    check(load, text, name)


@seeded
@given(st.data(), st.sampled_from(list(keys.BLOCKS)), st.sampled_from(["a.yaml", "a.json"]))
def test_any_values_in_a_file(load, data, kind, name):
    block = dict.fromkeys(keys.BLOCKS[kind], "rediss://a")
    tree = {kind: block, "password": SECRET, "aiolocks": {}}
    section, names = data.draw(
        st.sampled_from(
            [
                (block, (*keys.BLOCKS[kind], *keys.IN_BLOCK)),
                (tree, (*keys.AT_TOP, *keys.IN_EITHER, "nameMapper")),
                (tree["aiolocks"], (*keys.OWN_SETTINGS, *keys.OWN_TLS)),
            ]
        )
    )
    section.update(data.draw(sections(*names)))
    check(load, json.dumps(tree), name)


@seeded
@given(
    joined("${A}", "${", "null", "\\", "\n", "\x85", "'", '"', " ", "😀"), st.sampled_from(["yaml", "json"])
)
def test_any_password_survives_saving(load, password, form):
    config = parse_target(f"redis://:{quote(password, safe='')}@cache")
    assert config.endpoints[0].options.get("password", "") == password
    assert load(getattr(config, f"to_{form}")(), f"a.{form}") == config
