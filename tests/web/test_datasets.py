import os

from playwright.sync_api import expect


def named(client, name):
    return [dataset for dataset in client.datasets() if dataset.name == name]


def test_a_type_can_be_changed_after_a_reload_and_adds_no_row(tab, up, tmp_path):
    (path := tmp_path / "店舗.csv").write_text(
        "size,sales\n" + "".join(f"{n % 3},{n}.5\n" for n in range(30))
    )
    first = up.client.upload(path)
    page = tab.open(f"#/datasets/{first.id}")
    tab.field("Type of size").press("ArrowDown")
    expect(tab.chosen("Type of size")).to_have_text("category")
    expect(tab.field("Type of size")).to_be_focused()
    assert named(up.client, "店舗") == [first], "an arrow key alone changes nothing"
    tab.button("Read it again").click()
    tab.says("has been read again")
    (dataset,) = named(up.client, "店舗")
    assert dataset.columns[0].type == "category"

    page.get_by_role("link", name="Train a model").click()
    expect(tab.field("Model name")).to_have_value("model")
    page.go_back()
    tab.button("Delete").click()
    tab.agree("Delete", to="Delete the dataset 店舗?")
    tab.says("has been deleted")
    assert named(up.client, "店舗") == []


def test_a_refused_file_can_be_corrected_and_a_blank_is_a_plain_word(tab, up, tmp_path):
    (path := tmp_path / "mended.csv").write_text("weight,sales\n")
    page = tab.open("#/datasets")
    tab.field("File").set_input_files(path)
    tab.button("Upload").click()
    tab.complains("rows")
    path.write_text("weight,sales\n" + "".join(f"{'-' if n % 2 else n},{n}\n" for n in range(30)))
    os.utime(path, (0, 0))
    tab.button("Upload").click()
    tab.complains("has changed or moved since you chose it")

    tab.field("File").set_input_files(path)
    page.get_by_text("Reading options").click()
    tab.field("More words for a blank").fill("-")
    tab.field("Header row").fill("0")
    page.get_by_text("Reading options").click()
    tab.button("Upload").click()
    tab.complains("Header row: should be")
    expect(tab.field("Header row")).to_have_attribute("aria-invalid", "true")
    tab.field("Header row").fill("")
    tab.button("Upload").click()
    expect(tab.card("Columns").get_by_role("row", name="weight")).to_contain_text("15 (50%)")

    page.get_by_text("Reading options").click()
    tab.field("More words for a blank").fill("")
    tab.button("Read it again").click()
    tab.says("has been read again")
    assert up.client.dataset("mended").options.missing == []


def test_data_that_production_needs_is_deleted_only_on_insisting(tab, up, trained):
    trained("errors")
    tab.open(f"#/datasets/{up.client.dataset('shop').id}")
    tab.button("Delete").click()
    tab.agree("Delete", to="Delete the dataset shop?")
    tab.agree("Go back", to="could not be evaluated or audited")
    tab.settled()
    assert len(named(up.client, "shop")) == 1
