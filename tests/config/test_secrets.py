import pytest

from surefoot.config.schema import Config
from surefoot.config.secrets import masked, scrubbed, secrets_in

S = "made-up-1234"
SECRET_NAMES = (
    "api_key apiKey APIKEY x-api-key OPENAI_API_KEY token hf_token authToken password PGPASSWORD db_pass pwd secret "
    "client_secret AWS_SECRET_ACCESS_KEY credentials Authorization auth cookie license_key key vendor_key token_2"
)


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_is_masked_at_any_depth(name):
    settings = {"env": {name: S, "wrappers": [{"id": "Remote", "options": {name: S}}]}, f"env.{name}": S}
    hidden = {"env": {name: "***", "wrappers": [{"id": "Remote", "options": {name: "***"}}]}, f"env.{name}": "***"}
    assert masked(settings) == hidden
    assert settings["env"][name] == S


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (f"postgres://ann:{S}@db.example:5432/sim", "postgres://ann:***@db.example:5432/sim"),
        ("redis://:p@ss/word@db.example", "redis://:***@db.example"),
        (f"https://{S}@git.example/sim.git", "https://***@git.example/sim.git"),
        (f"https://sim.example/v1?level=2&access_token={S}&x=1", "https://sim.example/v1?level=2&access_token=***&x=1"),
        (f"gtp:engine --token {S} --level 3", "gtp:engine --token *** --level 3"),
        ("engine --password='two words' -q", "engine --password='***' -q"),
        (f"API_KEY={S} engine", "API_KEY=*** engine"),
        (f"Server=db;Password={S};Pool=1", "Server=db;Password=***;Pool=1"),
        (f"curl -u ann:{S} sim.example", "curl -u ann:*** sim.example"),
        (f"Authorization: Bearer {S}", "Authorization: Bearer ***"),
        (f'{{"api_key": "{S}"}}', '{"api_key": "***"}'),
        ("sk-" + "a1" * 12, "***"),
        (["--level", "3", "--api-key", S, f"--token={S}"], ["--level", "3", "--api-key", "***", "--token=***"]),
        ([{"name": "DB_PASSWORD", "value": S}], [{"name": "DB_PASSWORD", "value": "***"}]),
        ({"password": 4711, "auth": ["ann", S]}, {"password": "***", "auth": ["***", "***"]}),
        ({"token": S, "note": f"uses {S}"}, {"token": "***", "note": "uses ***"}),
    ],
)
def test_credentials_inside_a_value_are_masked(given, shown):
    assert masked({"option": given}) == {"option": shown}


def test_innocent_settings_and_references_stay():
    innocent = {"max_tokens": 512, "scans": 3, "tokenizer": "gpt2", "eos_token": "</s>", "obs_key": "observation"}
    innocent |= {"keys": 2, "key": "red", "secret_door": True, "num_secrets": 3, "password_length": 8, "author": "ann"}
    innocent |= {"passes": 2, "allow_pass": True, "token": None, "monkey": "george-1941", 3: "http://host:80/a@b"}
    innocent |= {"api_key": "${env:KEY}", "url": "db://ann:${env:DB_PASSWORD}@host", "run": "sim --token ${env:TOKEN}"}
    settings = Config(source="gym:CartPole-v1").model_dump(mode="json") | {"env": innocent}
    assert masked(settings) == settings
    assert not secrets_in(settings)


def test_secrets_are_found_again_in_other_texts_and_code_keeps_its_variables():
    secrets = secrets_in({"env": {"password": "it's\\here"}})
    texts = {"error": "refused " + repr("it's\\here"), "lines": ["token = logits.argmax()", "login(token='abc')"]}
    assert scrubbed(texts, secrets) == {
        "error": 'refused "***"',
        "lines": ["token = logits.argmax()", "login(token='***')"],
    }
