import pytest

from curation_pipeline.urls import without_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p@ss'w@h:8080/a@2x.png", "https://h:8080/a@2x.png"),
        ("https://ghp_token@h/a.csv", "https://h/a.csv"),
        ("s3://AKIA:abc/def+g@bucket/a.tar", "s3://bucket/a.tar"),
        ("zip://a.csv::ftp://me@x.org:pw@h/a.zip", "zip://a.csv::ftp://h/a.zip"),
        ("https://h/my file.csv?versionId=7&X-Amz-Expires=9&X-Amz-Signature=a.", "https://h/my file.csv?versionId=7"),
        ("https://h/a?AWSAccessKeyId=A&Expires=1&Signature=a%2Fb", "https://h/a"),
        ("https://h/a?sp=r&st=2026-01-01T00:00:00Z&se=2027&spr=https&sv=2022-11-02&sr=b&sig=a%3D", "https://h/a"),
        ("https://h/a?passcode=open&pin=1234", "https://h/a"),
        ("https://h/a?Policy=e~y&Signature=a__&Key-Pair-Id=K", "https://h/a"),
        ("https://h/a.png?ex=65&is=64&hm=ab&", "https://h/a.png"),
        ("https://h/get?batch=2&api_key=a#second", "https://h/get?batch=2#second"),
        ("https://h/a?z=9f86d081884c7d659a2feaa0c55ad015", "https://h/a"),
        ("https://h/a?name=my file&token=a", "https://h/a?name=my file"),
        ("403, url='https://h/a?sig=a'. See https://u:p@h/b?token=b.", "403, url='https://h/a'. See https://h/b."),
        (
            '{"a": "[\'https://h/1?sig=a\',\'https://h/2?sig=b\']", "b": "https://h/3?n=\\u00e9&sig=c"}',
            '{"a": "[\'https://h/1\',\'https://h/2\']", "b": "https://h/3?n=\\u00e9"}',
        ),
    ],
)
def test_what_is_taken_out(text, shown):
    assert without_secrets(text) == without_secrets(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "https://h/a.csv?download=true",
        "https://h/export?format=csv&gid=0&t=5",
        "https://h/uc?id=1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms",
        "https://h/get?key=sets/a.csv",
        "https://h:8080/me@2x.png",
        "hf://datasets/owner/name@main/a.parquet",
        "abfs://container@account.dfs.core.windows.net/a.tar",
        "file://C:\\Users\\me@work\\a.csv",
        "photos/what?key=1.png",
    ],
)
def test_names_without_a_secret_stay_so_that_their_ids_do(text):
    assert without_secrets(text) == text
