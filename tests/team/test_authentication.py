def test_sign_in_page_is_public_and_cross_site_sign_out_is_ignored(server):
    status, _, page = server.send_request("/signin")
    assert (status, b'name="token"' in page) == (200, True)
    for fetch_site, is_signed_out in (("cross-site", False), ("same-origin", True)):
        headers = server.send_request("/signout", **{"Sec-Fetch-Site": fetch_site})[1]
        assert ("Max-Age=0" in headers.get("Set-Cookie", "")) == is_signed_out


def test_key_without_certificate_is_rejected(run_cli, home_directory):
    (home_directory / "key.pem").touch()
    assert "requires a certificate" in run_cli("serve", "--key", home_directory / "key.pem", code=1).output
