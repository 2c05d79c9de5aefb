import csv
import io
import shutil

import pytest
import torch
from samples import random_images, write_image

from lbptorch import BarkTexDataModule, CorelDataModule, OutexDataModule, WangDataModule, open_dataset, photo_crops
from lbptorch.data.tables import csv_text

CLEAN = "path,label,split,group\na.png,oak,train,1\nb c.png,élm,test,2\n"
SAVED_AS = {
    "crlf and bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title and case": "Trees, 2024\n\n" + CLEAN.replace("path,label", "Path,LABEL").replace("test", "Test"),
    "other columns": 'Group,Note,Split,Class,File name\n1,"x, y",training,oak,./a.png\n2,,test,élm,"b c.png"',
}


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def listed(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    return open_dataset(tmp_path / "list.csv")


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_list_reads_alike_however_it_was_saved(tmp_path, form):
    rows = [item[:4] for item in listed(tmp_path, SAVED_AS[form]).items]
    assert rows == [("a.png", "oak", "train", "1"), ("b c.png", "élm", "test", "2")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,oak\n", "header row"),
        ("path,file\na,b\n", "more than one column"),
        ("path,label\na,b.png,oak\n", "line 2: more cells"),
        ('path,label\n"a.png,oak\nb.png,elm\n', "line 3"),
        ("path\na.png\nb/../a.png\n", "already listed on line 2"),
        ("path,label\na.png,Oak\nb.png,oak\n", "one class"),
        ("path,split\na.png,train\nb.png,\n", "line 3: the split"),
        ("path,label,split,group\na,x,train,g\nb,x,test,g\n", "both sides"),
        ("path,label,split\na,x,train\nb,y,test\n", "no training image has the class 'y'"),
    ],
)
def test_an_ambiguous_or_leaking_list_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        listed(tmp_path, text).check_honest()


@pytest.mark.parametrize("form", [("\n", "\r\n"), (" ", "\t"), (" ", ";"), ("\n", ",\n\n"), ("2\n", "\ufeff2\n")])
def test_outex_split_files_read_alike(tmp_path, form):
    root = touch(tmp_path, ["images/a.bmp", "problems.txt", "001/train.txt"])
    texts = {"classes": "2\noak 5 1\nelm 9 1\n", "train": "2\na.bmp 5\nb.bmp 9\n", "test": "2\nc.bmp 9\nd.bmp 5\n"}
    for name, text in texts.items():
        (root / f"001/{name}.txt").write_bytes(text.replace(*form).encode())
    found = OutexDataModule(root, problem=1).collection
    assert (found.classes, found.labels.tolist(), found.rows("test")) == (["oak", "elm"], [0, 1, 1, 0], [2, 3])
    (root / "001/test.txt").write_text("2\nc.bmp 9\n")
    with pytest.raises(ValueError, match="announces 2 entries and has 1"):
        _ = OutexDataModule(root, problem=1).collection


def test_the_official_outex_files(data):
    found = OutexDataModule(data / "formats/Outex_TC_00012", problem="001").collection
    assert (len(found.classes), len(found.rows("train")), len(found.rows("test"))) == (24, 480, 4320)
    assert found[0][0].shape == (3, 128, 128)


def test_a_split_is_seeded_stratified_and_keeps_groups_whole(tmp_path):
    rows = [f"{n}.png,{'ab'[n >= 16]},{n // 2}" for n in range(24)] + ["x.png,c,"]
    found = listed(tmp_path, "\n".join(["path,label,group", *rows]))
    split = found.with_split(0.25, seed=3).check_honest()
    assert split.part("test").labels.bincount(minlength=3).tolist() == [4, 2, 0]
    assert split.items == found.with_split(0.25, seed=3).items != found.with_split(0.25, seed=4).items
    folds = [found.with_fold(fold, 4) for fold in range(4)]
    assert sorted(row for fold in folds for row in fold.rows("test")) == list(range(25))
    assert all(fold.part("test").labels.bincount()[:2].tolist() == [4, 2] for fold in folds)


def test_train_and_test_folders_are_kept(tmp_path):
    root = touch(tmp_path, ["Training_set/a/1.png", "Training_set/b/deep/2.png", "test_set/b/3.png"])
    assert [item[1:3] for item in open_dataset(root).with_split().items] == [
        ("a", "train"),
        ("b", "train"),
        ("b", "test"),
    ]
    with pytest.raises(ValueError, match="neither a split nor a class"):
        open_dataset(touch(root, ["other/4.png"]))


@pytest.mark.parametrize(
    "name",
    [lambda n: f"{n + 1}.jpg", lambda n: f"{n}.jpeg", lambda n: f"{n // 100}_{n}.jpg", lambda n: f"{n // 100}/{n}.jpg"],
)
def test_corel_layouts(tmp_path, name):
    found = CorelDataModule(touch(tmp_path, map(name, range(300))), folds=5).collection
    assert dict(zip((item.path for item in found.items), found.labels.tolist(), strict=True)) == {
        name(n): n // 100 for n in range(300)
    }
    assert found.part("test").labels.bincount().tolist() == [20] * 3


def test_a_class_may_be_called_train(tmp_path):
    assert open_dataset(touch(tmp_path, ["bus/1.png", "train/1.png"])).classes == ["bus", "train"]


def test_numbered_photos_get_no_invented_labels(tmp_path):
    assert not open_dataset(touch(tmp_path / "holiday", [f"{n}.jpg" for n in range(1000)])).classes
    wang = open_dataset((tmp_path / "holiday").rename(tmp_path / "wang1k"))
    assert wang.items[345][:3] == ("345.jpg", "bus", "test")


def test_barktex_is_built_from_photos_or_taken_as_it_is(tmp_path):
    photo = random_images(3, 256, 384)
    for kind in "ab":
        for number in range(4):
            write_image(tmp_path / f"photos/{kind}/{number}.ppm", photo)
    built = BarkTexDataModule(tmp_path / "photos").collection
    assert built.part("test").labels.bincount().tolist() == built.part("train").labels.bincount().tolist() == [8, 8]
    assert not {item.path for item in built.part("train").items} & {item.path for item in built.part("test").items}
    quarters = [built[n][0] for n in range(4)]
    assert torch.equal(
        torch.cat([torch.cat(quarters[:2], 2), torch.cat(quarters[2:], 2)], 1), photo[:, 64:192, 128:256]
    )

    for number, item in enumerate(built.items):
        write_image(tmp_path / f"suite/{item.label}/{number:06}.bmp", built[number][0])
    ready = BarkTexDataModule(tmp_path / "suite").collection
    assert (ready.rows("test"), ready.groups.tolist()) == (built.rows("test"), built.groups.tolist())
    for item in ready.items:
        (tmp_path / f"split/{item.split}/{item.label}").mkdir(parents=True, exist_ok=True)
        shutil.copy(ready.file(item), tmp_path / f"split/{item.split}/{item.label}")
    assert len(BarkTexDataModule(tmp_path / "split").collection.part("train").groups.unique()) == 4


@pytest.mark.parametrize("kind", [OutexDataModule, BarkTexDataModule, WangDataModule, CorelDataModule])
def test_missing_data_says_where_to_get_it(tmp_path, kind):
    with pytest.raises(FileNotFoundError, match="get it from http"):
        kind(tmp_path / "absent").train_dataloader()


def test_text_stays_text_in_a_spreadsheet():
    assert csv_text(["a", "b"], [["=1+1", -2], ["@x, y", "ok"]]) == "a,b\n'=1+1,-2\n\"'@x, y\",ok\n"


@pytest.mark.parametrize(
    ("name", "layout"),
    [("BarkTextures", "folders"), ("corelli", "folders"), ("Wangaratta", "folders"), ("CorelDB", "prefixed")],
)
def test_only_a_whole_first_word_names_a_benchmark(tmp_path, name, layout):
    assert open_dataset(touch(tmp_path / name, ["IMG_1.jpg", "DSC_2.jpg"])).layout == layout


def test_a_misspelt_side_is_refused(textures):
    with pytest.raises(ValueError, match="unknown split 'Test'"):
        open_dataset(textures).with_split().part("Test")
    with pytest.raises(ValueError, match="unknown side 'Right'"):
        photo_crops("Right")


def places(root, **options):
    return {item.path: item[1:3] for item in open_dataset(root, **options).items}


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{split}/1.png",
        "{label}/{label}_{split}/1.png",
        "{label}/2024/{split}/1.png",
        "seg_{split}/{label}/1.png",
        "seg_{split}/seg_{split}/{label}/1.png",
        "{split}_images/{label}/1.png",
        "Leaves{Split}Set/{label}/1.png",
        "{split}2017/images/{label}/1.png",
        "archive/{split}/{label}/1.png",
    ],
)
def test_splits_are_found_above_and_below_the_classes(tmp_path, pattern):
    expected = {
        pattern.format(label=label, split=split, Split=split.title()): (label, split)
        for label in ("oak", "elm")
        for split in ("train", "test")
    }
    assert places(touch(tmp_path, expected)) == expected


@pytest.mark.parametrize("names", [("train_station", "test_tube"), ("bullet train", "bus"), ("contest", "trainer")])
@pytest.mark.parametrize("inner", ["", "day/"])
def test_classes_that_sound_like_splits(tmp_path, names, inner):
    expected = {f"{name}/{inner}1.png": (name, None) for name in names}
    assert places(touch(tmp_path, expected)) == expected


def test_folders_without_labels_beside_a_split(tmp_path):
    touch(tmp_path, ["seg_train/a/1.png", "seg_train/b/1.png", "seg_test/a/1.png", "seg_pred/seg_pred/1.png"])
    assert [item.split for item in open_dataset(tmp_path).with_split().items] == ["test", "train", "train"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/train/1.png", "a/rest/1.png", "b/train/1.png", "b/rest/1.png"], "'a/rest' is in neither"),
        (["a/1.png", "b/1.png", "test/a/1.png"], "no folder beside it"),
        (["data/a/1.png", "test/a/1.png"], "no folder beside it"),
        ([f"{part}/{rest}/1.png" for part in "xy" for rest in ("train/good", "test/good", "test/bad")], "top folders"),
        (["a/train/1.png", "a/test/1.png", "b/1.png"], "'b' is in neither"),
        (["train/a/1.png", "test/a/1.png", "train_masks/a/1.png"], "'train_masks' beside it"),
        (
            [f"{site}/{split}/{label}/1.png" for site in "xy" for split in ("train", "test") for label in "ab"],
            "top folders",
        ),
    ],
)
def test_an_ambiguous_tree_is_refused(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        open_dataset(touch(tmp_path, names))


def test_excluding_files_and_folders(tmp_path, caplog):
    touch(tmp_path, ["train/a/1.png", "train/a/1_Mask.PNG", "test/a/masks/2.png", "test/a/2.png", "ground_truth/3.png"])
    assert list(places(tmp_path, exclude=["*_mask.png", "masks/", "ground_truth"])) == ["test/a/2.png", "train/a/1.png"]
    assert len(places(tmp_path, exclude="ground_truth")) == 4
    assert "2 images look like masks" in caplog.text
    with pytest.raises(ValueError, match="leaves none"):
        open_dataset(tmp_path, exclude="*.png")


@pytest.mark.parametrize(
    "names", [("caf\u00e9", "cafe\u0301"), ("Cat", "cat "), ("1", "1.0"), ("7", "007"), ("a b", "a\xa0 b")]
)
def test_two_spellings_are_one_class(tmp_path, names):
    assert open_dataset(touch(tmp_path / "folders", [f"{name}/1.png" for name in names])).classes == [names[0]]
    if names[0] != "Cat":
        assert listed(tmp_path, f"path,label\na,{names[0]}\nb,{names[1]}").classes == [names[0]]
    assert listed(tmp_path, f"path,group\na,{names[0]}\nb,{names[1]}").groups.tolist() == [0, 0]


def test_letters_and_versions_stay_apart(tmp_path):
    assert listed(tmp_path, "path,label\na,A\nb,a\nc,1.1\nd,1.10").classes == ["1.1", "1.10", "A", "a"]


@pytest.mark.parametrize(
    "text",
    [
        "image_id,class_name,set,group_id\na.png,oak,train,1\nb c.png,élm,test,2",
        "class id,filepaths,labels,data set,Patient ID\n0,a.png,oak,train,1\n1,b c.png,élm,test,2",
        ",image_name,target,class_name,partition,lesion_id\n0,a,0,oak,TRAIN,1\n1,b c,1,élm,Testing,2",
        "id,path,label,target,is_test,subset,group\n1,a.png,oak,x,False,north,1\n2,b c.png,élm,x,True,south,2",
        "img,classname,is_training_img,subject\na.png,oak,1,1\nb c.png,élm,0,2",
        "isic_id,dx,Usage,patient_id\na,oak,trainval,1\nb c,élm,PublicTest,2",
        "Images\nimage,label,usage,group\na.png,oak,Training,1\nb c.png,élm,test,2",
    ],
)
def test_the_headers_of_public_lists(tmp_path, text):
    rows = [item[:4] for item in listed(touch(tmp_path, ["a.png", "b c.png"]), text).items]
    assert rows == [("a.png", "oak", "train", "1"), ("b c.png", "élm", "test", "2")]


def test_every_group_column_links_rows(tmp_path):
    text = "path,patient_id,lesion_id\na,1,x\nb,1,y\nc,NA,y\nd,NA,z\ne,,z\nf,NA,\ng,NA,"
    assert listed(tmp_path, text).groups.tolist() == [0, 0, 0, 1, 1, 2, 3]


def test_columns_can_be_named_and_are_reported(tmp_path, caplog):
    (path := tmp_path / "list.csv").write_text("photo,dx,label,tree,group,age\na.png,oak,x,1,2,30\n")
    found = open_dataset(path, columns={"path": "Photo", "label": "dx", "group": "tree"})
    assert found.items[0][:4] == ("a.png", "oak", None, "1")
    assert (
        "used 'photo' as the path, 'dx' as the label, 'tree' as the group; did not use 'label', 'group', 'age'"
        in caplog.text
    )
    with pytest.raises(ValueError, match="no single column 'diagnosis'; its columns are 'photo', 'dx'"):
        open_dataset(path, columns={"path": "photo", "label": "diagnosis"})


def test_a_bare_name_is_found_in_the_folder_of_its_split(tmp_path):
    touch(tmp_path, ["train_images/1.jpg", "test_images/1.jpg"])
    (tmp_path / "train.csv").write_text("image_id,label\n1,oak\n")
    assert list(places(tmp_path / "train.csv")) == ["train_images/1.jpg"]
    with pytest.raises(ValueError, match="'1' could be any of"):
        listed(tmp_path, "image_id,label\n1,oak\n")


@pytest.mark.parametrize("name", ["a\r=1+1", "a\n=1+1", "\r=1+1", " =1+1", "a\r\n"])
def test_a_line_break_stays_inside_its_cell(name):
    (_, (cell, after)) = csv.reader(io.StringIO(csv_text(["a", "b"], [[name, 1]]), newline=""))
    assert (cell, after) == (name if name[0] == "a" else f"'{name}", "1")
