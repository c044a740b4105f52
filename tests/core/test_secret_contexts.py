import json
from dataclasses import dataclass

import pytest

from agentdb.core.preview import preview
from agentdb.core.rebuild import rebuild
from agentdb.core.redaction import PLACEHOLDER, Redactor
from agentdb.core.secret_names import asks_for_a_secret

PLACES = [
    *("tool --password {} -v", "tool --password={}", "tool --db-password '{}' x", "x -pwd {}"),
    *('tool --token "{}"', "tool --api-key {}", "tool --verbose --pass {}", "x --secret {}"),
    *("mysql -u root -p{} shop", "sshpass -p {} ssh a", "redis-cli -h db -a {} ping"),
    *("curl -s -u ann:{} http://a", "docker login -u a -p {}", "sqlcmd -S db -P {}"),
    *("openssl enc -pass pass:{}", "cd /a && PGPASSWORD={} psql", "MYSQL_PWD={} mysql"),
    *("sh -c 'tool --password {}'", 'run(["tool", "--password", "{}"])'),
    *("Server=db;User Id=sa;Password={};", "Driver=x;Uid=a;Pwd={}", "Password={};Server=db"),
    *("host=db password={} dbname=shop", "db:6379,password={},ssl=true"),
    *("jdbc:mysql://db/shop?user=a&password={}", "ann:{}@tcp(db)/shop", "mysql://a:{}@db"),
    *("CREATE USER bob WITH PASSWORD '{}'", "create user a identified by '{}'"),
    *("<password>{}</password>", 'get(url, auth=("ann", "{}"))', "HTTPBasicAuth(user, '{}')"),
    *("AccountName=a;AccountKey={};x=y", "- name: DB_PASSWORD\n  value: {}\n"),
    *('[{{"name": "DB_PASSWORD", "value": "{}"}}]', "[('DB_PASS', '{}')]"),
    *("{{'Key': 'api_key', 'Value': '{}'}}", '<add key="ApiKey" value="{}" />'),
]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("secret", ["Tr0ub4dor77x", "hunter", "s3!#x%"])
def test_a_secret_is_known_by_its_place(place, secret):
    if "#" in secret and "?" in place:
        secret = "s3!x"
    text = place.format(secret)
    for spelling in (text, json.dumps(text)):
        redactor = Redactor()
        stored = json.loads(redactor.dump(spelling))
        assert secret not in stored
        assert PLACEHOLDER.sub(secret, stored) == redactor.restore(stored) == spelling


@dataclass
class Variable:
    name: str
    value: str


@pytest.mark.parametrize(
    "value",
    [
        *(["tool", "--password", "hunter two"], ("tool", "--password=hunter two", "-v")),
        *(["/usr/bin/mysql", "-phunter"], ["curl", "-u", "ann:hunter"], [b"x", b"--pw", b"hunter"]),
        *([("X-Api-Key", "hunter-22")], [(b"authorization", b"Bearer hunter22")]),
        *({"name": "DB_PASSWORD", "value": "hunter"}, {"Value": "hunter", "Key": "password"}),
        *(Variable("DB_PASS", "hunter"), {"pwd": "hunter"}),
    ],
    ids=str,
)
def test_a_secret_is_known_by_the_item_beside_it(value):
    redactor = Redactor()
    stored = redactor.dump(value)
    assert "hunter" not in stored + preview(value, Redactor())
    assert rebuild(json.loads(stored), redactor.restore) == value


@pytest.mark.parametrize(
    "value",
    [
        *("Give the --password option, or --token to log in.", "usage: x [--password PASSWORD]"),
        *("tool --password $PASS", 'tool --password "$(cat x)"', "psql --no-password shop"),
        *("docker login --password-stdin a", "mysql -p shop", "mkdir -p a/b", "ssh -p 2222 a"),
        *('add_argument("--password", "-p")', "tool --max-token --verbose", "sort --key 2"),
        *("connect(host=host, password=password)", 'f"Server={host};Password={word};"'),
        *("aws s3api get-object --key reports/2024-03-annual.pdf", "tool --page-token abc"),
        *('"Server=db;Pwd=" + word + ";"', "run(DB_PASSWORD=settings.word)"),
        *("docker run --name mongo -p 27017:27017", "pytest login -p xdist", "OLD_PWD=/srv/a1"),
        *(["password", "email"], ["X-Api-Key", "Content-Type"], ["DB_PASSWORD", "DB_USER"]),
        *({"name": "colour", "value": "red"}, {"pwd": "/home/ann"}, ["x", "--password", "-v"]),
    ],
    ids=str,
)
def test_what_only_speaks_of_a_secret_is_left_alone(value):
    assert Redactor().tree(value) == value


@pytest.mark.parametrize("unit", [" --password", " -p", "mysql ", "name: ", ";pwd=", "('aaa", ":a"])
def test_no_pattern_is_quadratic(unit):
    text = unit * (60_000 // len(unit)) + " --token value, password= @tcp("
    redactor = Redactor()
    assert redactor.restore(redactor.text(text)) == text


def test_prompts_that_ask_for_a_secret():
    asking = ["Password: ", "Enter your API key> ", "PIN?", "Welcome.\nDB_PASSWORD: ", "2FA code"]
    others = ["> ", "Reset the password? [y/n]", "How many tokens? ", "Shipping address: "]
    others.append("I can reset your password. What is your order number? ")
    assert list(filter(asks_for_a_secret, asking + others)) == asking


def test_a_field_that_is_named_like_a_variable_for_a_password():
    stored = Redactor().dump({"DB_PASS": "Hunter-22xq", "FIRST_PASS": "done"})
    assert "Hunter" not in stored and "done" in stored
