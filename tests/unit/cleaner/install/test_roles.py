import roles


def test_the_shipped_roles_are_what_make_roles_writes():
    assert [path.name for path, text in roles.rewritten() if path.read_text() != text] == []
