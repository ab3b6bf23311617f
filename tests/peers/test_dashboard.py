"""Signing in to the dashboard with real Keystone."""

import pytest

from oslab.layout import PASSWORD
from tests.support.pages import Visitor


@pytest.mark.parametrize("project", ["", " Alpha "])
def test_a_password_opens_what_its_roles_allow(lab, project):
    visitor = Visitor(lab.server.url, user="alpha-member", password=PASSWORD, project=project)
    assert "alpha-member in alpha" in visitor.read("workloads").html
    assert visitor.open("hosts").status == 403


def test_a_keystone_token_signs_in_too(lab):
    assert "compute1" in Visitor(lab.server.url, token=lab.admin.token).read("hosts").text


def test_each_refusal_says_why_and_guessing_is_stopped(lab):
    def attempt(user, password=PASSWORD, **more):
        return Visitor(lab.server.url).send("sign-in", user=user, password=password, **more)

    assert "such as: alpha" in attempt("alpha-member", project="beta").text
    assert "Keystone refused" in attempt("alpha-member", domain="elsewhere").text
    assert [attempt("beta-member", "guess").status for _ in range(11)] == [403] * 10 + [429]
    assert attempt("Beta-Member").status == 429
    assert attempt("alpha-member").status == 200
    assert "guess" not in lab.server.output
