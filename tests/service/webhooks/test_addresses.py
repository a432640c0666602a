"""Address and URL validation, tested as pure functions: nothing here opens a connection."""

import pytest

from regime_service.webhooks.addresses import check_address, get_origin, validate_url
from regimes.errors import RegimesError


@pytest.mark.parametrize(
    "address",
    [
        *("169.254.0.1", "169.254.169.254", "fe80::1", "fe80::1%eth0", "::ffff:169.254.0.1", "64:ff9b::a9fe:1"),
        *("2002:a9fe:1::", "fd00:ec2::254", "100.100.100.200", "0.0.0.0", "::", "224.0.0.1", "ff02::1"),
    ],
)
def test_link_local_metadata_and_non_unicast_addresses_are_rejected(address):
    with pytest.raises(RegimesError):
        check_address(address)


@pytest.mark.parametrize("host", ["127.0.0.1:81", "[::1]:81", "10.1.2.3", "169.253.0.1", "[fd12::1]", "example.com"])
def test_other_hosts_are_accepted_and_origin_omits_tokens(host):
    assert get_origin(str(validate_url(f" https://me:token@{host}/token?token#token\n"))) == f"https://{host}"


@pytest.mark.parametrize(
    "url",
    [
        *(f"http://{host}/token" for host in ("169.254.0.1", "169.254.0.1.", "2851995649", "0xa9.0xfe.1", "[fe80::1]")),
        *("http://example.com@169.254.0.1/token", "ftp://example.com/token", "example.com/token", "http:///token"),
        *("http://example.com:99999/token", "http://example.com/token\r\nx: y", "http://[token]/", "http://a/\ud800"),
        "http://example.com/" + "token" * 500,
    ],
    ids=lambda url: ascii(url[:40]),
)
def test_error_does_not_contain_the_rejected_url(url):
    with pytest.raises(RegimesError) as raised:
        validate_url(url)
    assert raised.value.code == "invalid_url" and "token" not in str(raised.value)
