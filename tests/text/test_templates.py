"""Templates render as in Jinja, set up as transformers does, and where Jinja fails, so do they."""

import json
from datetime import datetime
from types import MappingProxyType

import jinja2.sandbox
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle as td

SEEDED = settings(max_examples=400, derandomize=True, database=None, deadline=None)

CALL = {"type": "function", "function": {"name": "weave", "arguments": {"rows": 3, "yarn": "é'\"", "f": 0.5}}}
MESSAGES = [
    {"role": "system", "content": " Be brief.\n"},
    {"role": "user", "content": "Thé 😀\0 loom?"},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": "3 rows", "name": "weave"},
    {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nDone."},
]
VARIABLES = {
    "s": " Thé \x1cQuick,fox-(den)\u00a0\n",
    "xs": [3, 1, 2, 1],
    "words": ["b", "A", "a", "C"],
    "d": {"b": 1, "A": [None, True, {}], "items": 1e-7, "é\0": "\u2028\x7f\x01😀\U000e0001"},
}


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(x, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


JINJA = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
JINJA.filters["tojson"] = tojson
JINJA.globals["raise_exception"] = raise_exception


def by_jinja(source):
    try:
        given = {"messages": MESSAGES, "tools": None, "documents": None, "add_generation_prompt": True}
        return JINJA.from_string(source).render(given | VARIABLES)
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError, SyntaxError):
        return None


def by_treadle(source):
    try:
        return td.Template(source).render(MESSAGES, add_generation_prompt=True, **VARIABLES)
    except ValueError:
        return None


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" ;; ")]


EXPRESSIONS = r"""
messages ;; d ;; tools, documents, add_generation_prompt, nothing, (1,), (), [nothing], {1: 2, 1: 3,}
'a' "b" ~ 1 ~ none ~ nothing ;; '\n\t\\\'\x41\u00e9\U0001F600\101' ;; ["it's", 'a "b"', '\'"']
1.0, 1e15, 1e16, 1.5e300, 0.0001, 0.00001, 1 / 3, -0.0, 123456789.125, 1e308 * 10 > 1
-7 // 2, -7 % 2, 7 % -2, 7.5 // 2, -7.5 % 2, 2 ** 3 ** 2, 2 ** -1, -2 ** 2, true + 1, -xs[0] | abs
1 + 2 * 3 - 4, 1 ~ 2 * 3, 'ab' * 2, 2 * [1], xs + xs, (1,) + (2,), 'a' * -1
1 < 2 < 2, 1 == 1.0 == true, 'a' < 'b', [1, 2] <= [1, 3], [1] == (1,), d == d, nothing == nothing
0 or 'a', 1 and [], not 1 == 2, not xs is none, 'y' if xs else 'n', ('y' if 0) is defined
'Q' in s, 2 not in xs, 'b' in d, 1 in nothing, 'tool_calls' in messages[2], '' in ''
xs[0], xs[-1], xs[9], xs.0, s[3], s[-2], d.b, d['A'][1], d.A.2, d.nothing, none.x, d['items']
xs[1:], xs[:-1], xs[::-1], xs[9:-9:-2], s[1:4], s[::-1], s[-99:99:3], xs[none:2], xs[2:1]
d.items() | list, d.keys() | list, d.values() | list, d.get('b'), d.get('z'), d.get('z', 5), d.items is number
s.strip(), s.lstrip(' T'), s.rstrip('\n\u00a0'), s | trim, s | trim('\n '), 5 | trim, nothing | trim
s.split(), s.split(','), s.split(none, 1), 'a--b--c'.split('--', 1), ''.split(','), ' '.split()
s.startswith(' T'), s.endswith(('x', '\n')), s.find('Q'), s.find('z'), '-'.join(words)
s.replace('é', 'e'), 'aaa'.replace('a', 'bb', 2), 'éa'.replace('', '-'), 101 | replace(1, 2)
s | upper, s.lower(), s | trim | capitalize, s | title, none | string
'<' + '<' | safe + '"&' ;; s + s + 'a' + 'b' + 'c' + 'd' + 'e' + 'f' + 'g' + 'h' ;; 1 + 2 + 0.5
('<' | safe ~ '<') + '<' ~ [1] | safe
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('> ', blank=true)
s | length, xs | count, d | length, nothing | length, s | list, d | list, xs | first, s | last, [] | first
xs | join, xs | join(', '), messages | join('/', attribute='role'), s | reverse, xs | reverse | list
xs | sort, words | sort, words | sort(true), words | sort(case_sensitive=true), xs | min, words | max
messages | sort(attribute='role') | map(attribute='role') | unique | list, words | unique | list
d | dictsort, d | dictsort(true, reverse=true), {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list
xs | select('odd') | list, xs | reject('equalto', 1) | list, [0, 1] | select | list, none | select | list
messages | selectattr('role', 'in', ['user', 'tool']) | rejectattr('name') | list
messages | map(attribute='tool_calls.0.function.name' if 0 else 'name', default='-') | map('upper') | join
[messages[2]] | map(attribute='tool_calls.0.function.name') | first, 'y' if [] | select else 'n'
nothing | default, nothing | d(1), none | default(1), '' | default(1, true), 0 | default(boolean=false)
'42' | int, ' 4.7 ' | int, 'x' | int, 'x' | int(3), -2.9 | int, true | int, '1e3' | float, none | float
['+5', '-007', '1_000', '1__0', '_1', '+ 5', '0x1A', '5 // 2', '', '.5e1', 'nan', '-inf'] | map('int') | list
['+.5', '5.', '1_0.2_5', '-Inf', '0x1p3', 'nan(1)', '1e', '9' * 20, '0.' ~ '3' * 80] | map('float') | list
d | tojson ;; messages | tojson(indent=2) ;; d | tojson(ensure_ascii=true, sort_keys=true)
[[], {}, (1, 2), {1: none, none: 2}] | tojson(indent='\t', separators=(';', '=')), xs | tojson(indent=0)
range(3) | list, range(5, 0, -2) | list, range(2, 1) | list, dict(d, b=2, **{'z': 1}), namespace(a=1).a
6 is divisibleby 3, 1 is eq(1), 1 is not sameas true, none is sameas none, 2 is in xs, 1 is lt 2
"""

TESTS = [
    "defined",
    "undefined",
    "none",
    "string",
    "boolean",
    "integer",
    "float",
    "number",
    "mapping",
    "sequence",
    "iterable",
    "callable",
    "true",
    "false",
]

STATEMENTS = r"""
{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}
{% for x in xs if x > 1 %}{{ loop.first, loop.last, loop.previtem, loop.nextitem }}{% endfor %}
{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for (a, b), c in [[[1, 2], 3]] %}{{ b }}{% endfor %}
{% for x in nothing %}a{% else %}b{% endfor %}{% for x in xs %}{% break %}{% else %}c{% endfor %}
{% for x in xs %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for a in 'éb' %}{% for b in d %}{{ loop.index }}{% endfor %}{{ loop.index }}{{ a }}{% endfor %}{{ a }}
{% set a = 1 %}{% for x in xs %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}
{% if 1 %}{% set a, b = 1, 2 %}{% endif %}{{ a, b }}{% set messages = messages[1:] %}{{ messages | length }}
{% set n = namespace(l=[]) %}{% for x in xs %}{% set n.l = n.l + [x] %}{% endfor %}{{ n.l, n['l'], n.z }}
{% set a = 'x' + 'y' + 'z' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c }}
{% set n = namespace(d) %}{% set n.b = 9 %}{% set n.z = 8 %}{{ n.b, n.z, d.b }}
{% set a %} {{ xs }} {% set b = 1 %}{% endset %}{% set c | trim | upper %} x {% endset %}{{ a, b, c }}
{% filter upper %}a{{ s }}{% endfilter %}{{ {'a': {'b': 1}} }}{{ '}}' }}{% if '%}' %}y{% endif %}
{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, z }}{% endmacro %}{% set z = 1 %}{{ f(1) }}{{ f(c=3, a=2) }}
{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{{ x }}{% endmacro %}{% for x in xs %}{{ f(x) }}{% endfor %}
{% macro f(a) %}{{ a is defined }}{% endmacro %}{{ f() }}{% if 0 %}{{ 1 | no_such_filter }}{% endif %}
"""

FAULTS = r"""
{{ nothing.a }} ;; {{ nothing + 1 }} ;; {{ 'a' + 1 }} ;; {{ 'a' + none }} ;; {{ 1 / 0 }} ;; {{ 'a' < 1 }}
{{ 1 in 'a' }} ;; {{ 1 in 2 }} ;; {{ none | length }} ;; {{ nothing | tojson }} ;; {{ xs | select | length }}
{{ xs.append(1) }} ;; {{ xs[::0] }} ;; {{ s.split('') }} ;; {{ xs | items | list }} ;; {{ s | trim(1, 2) }}
{% for x in none %}{% endfor %} ;; {% set a, b = xs %} ;; {% set d.b = 1 %} ;; {{ raise_exception('no') }}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }} ;; {% macro f(a) %}{% endmacro %}{{ f(b=2) }}
{{ range(200000) }} ;; {{ dict(**xs) }}
{{ 1 + }} ;; {{ (1 }} ;; {{ 1 2 }} ;; {{ }} ;; {{ a ? b }} ;; {{ 1 ;; {# a ;; {% if 1 %} ;; {% endif %}
{% break %} ;; {% shout %} ;; {{ 1 | shout }} ;; {{ 1 is loud }} ;; {% if 1 %}{{ 1 | shout }}{% endif %}
"""


@pytest.mark.parametrize("source", [f"{{{{ {text} }}}}" for text in cases(EXPRESSIONS)] + cases(STATEMENTS))
def test_each_construct_renders_as_in_jinja(source):
    expected = by_jinja(source)
    assert expected is not None
    assert td.Template(source).render(MESSAGES, add_generation_prompt=True, **VARIABLES) == expected


@pytest.mark.parametrize("test", TESTS)
def test_each_test_sorts_values_as_in_jinja(test):
    values = "nothing, none, true, false, 0, 1, 1.0, s, xs, (1,), d, xs | select, namespace(), range"
    source = f"{{% for x in [{values}] %}}{{{{ x is {test} }}}}{{% endfor %}}"
    assert by_treadle(source) == by_jinja(source) is not None


@pytest.mark.parametrize("source", cases(FAULTS))
def test_what_jinja_refuses_is_refused(source):
    assert by_jinja(source) is None
    assert by_treadle(source) is None


@pytest.mark.parametrize(
    "source",
    cases(
        """{% raw %}a{% endraw %} ;; {% with a = 1 %}{% endwith %} ;; {{ '%d' % 1 }} ;; {{ '{}'.format(1) }}
        {{ s | center }} ;; {{ range(*[1]) }} ;; {% for x in xs %}{{ loop.depth }}{% endfor %} ;; {{ 0x10 }}
        {{ 99999999999999999999 }} ;; {% for x in xs recursive %}{% endfor %} ;; {{ '\\N{BULLET}' }}
        {{ '99999999999999999999' | int }}"""
    ),
)
def test_jinja_that_treadle_lacks_is_an_error_and_never_other_text(source):
    assert by_jinja(source) is not None
    assert by_treadle(source) is None


def test_a_given_integer_keeps_its_value_or_is_refused():
    template = td.Template("{{ n }}")
    for n in (2**63 - 1, 1 - 2**63):
        assert template.render([], n=n) == str(n)
    for n in (2**63, 10**30, -1 - 2**63):
        with pytest.raises(ValueError, match="64 bits"):
            template.render([], n=[n])


def test_generation_blocks_and_the_date_are_as_in_transformers():
    before = datetime.now()
    text = by_treadle("{% generation %}\n{{ strftime_now('%d %b %Y') }}{% endgeneration %}")
    assert text in {moment.strftime("%d %b %Y") for moment in (before, datetime.now())}


def test_messages_are_prepared_as_in_transformers():
    def seen(**fields):
        return json.loads(td.Template("{{ messages[0] | tojson }}").render([{"role": "a", **fields}]))

    assert seen(content=None, tool_calls=None, reasoning=None) == {"role": "a"}
    both = {"role": "a", "reasoning_content": "R", "thinking": "R"}
    assert seen(reasoning_content="R") == seen(thinking="R", reasoning_content=None) == both
    assert seen(reasoning="R") == both | {"reasoning": "R"}
    assert seen(reasoning_content="R", thinking="T") == both | {"thinking": "T"}


def test_messages_may_be_any_mappings_and_bad_ones_are_refused():
    template = td.Template("{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}")
    plain = {"role": "user", "content": "é\0"}
    forms = (plain, dict(reversed(plain.items())), MappingProxyType(plain), plain | {"name": "N"})
    assert template.render(forms) == "user:é\0;" * len(forms)
    assert template.render([{"role": "tool", "content": [1]}, {"role": "a", "content": ""}]) == "tool:[1];a:;"
    for message, error in [
        ({"role": "a\0b", "content": ""}, ValueError),
        ({"role": "user", "content": "\ud800"}, UnicodeError),
        ({"role": 1, "content": ""}, TypeError),
        ({"from": "user", "content": ""}, KeyError),
    ]:
        with pytest.raises(error):
            template.render([plain, message, plain])


SIGNS = st.sampled_from(["", "", "-", "+"])
TAGS = st.builds(
    str.format,
    st.sampled_from(["{{%{} set a = 1 {}%}}", "{{#{} note {}#}}", "{{{{{} 1 {}}}}}", "{{#{}{}#}}"]),
    SIGNS,
    SIGNS,
)


@SEEDED
@given(
    st.lists(TAGS | st.sampled_from([" ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "x", "}"]), max_size=9)
)
def test_white_space_around_tags_is_as_in_jinja(parts):
    assert by_treadle("".join(parts)) == by_jinja("".join(parts))


ATOMS = st.sampled_from(["0", "2", "-3", "1.5", "true", "none", "nothing", "''", "'é'", "xs", "words", "d"])
FORMS = [f"{{}} {symbol} {{}}" for symbol in ["+", "-", "*", "/", "//", "~", "==", "<", ">=", "and", "or"]]
FORMS += ["({})", "not {}", "-{}", "[{}, {}]", "({})[{}]", "{} if {} else {}", "{} not in xs"]
FORMS += [f"{{}} | {name}" for name in ["length", "string", "list", "tojson", "default(1)", "join('-')"]]


@SEEDED
@given(
    st.recursive(
        ATOMS, lambda inner: st.builds(str.format, st.sampled_from(FORMS), *[inner] * 3), max_leaves=9
    )
)
def test_random_expressions_give_what_jinja_gives(expression):
    assert by_treadle(f"{{{{ {expression} }}}}") == by_jinja(f"{{{{ {expression} }}}}")
