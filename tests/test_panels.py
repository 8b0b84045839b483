"""Genotypes and LD matrices as they are distributed."""

from pathlib import Path

import bed_reader
import bgen
import numpy as np
import pandas as pd
import pgenlib
import pyarrow as pa
import pytest

import jaxstats
from jaxstats.io.regions import Region, read_regions
from jaxstats.pipelines.finemapping.loci import without_rare

NA = np.nan


def write_bed(path, X, chrom, position, **more):
    count = X.shape[1]
    listed = {
        "chromosome": np.broadcast_to(chrom, count).astype(str),
        "bp_position": position,
        "sid": [f"v{i}" for i in range(count)],
        "allele_1": ["G"] * count,
        "allele_2": ["A"] * count,
    }
    bed_reader.to_bed(path, np.ascontiguousarray(X, float), listed | more)
    return path


def write_vcf(folder, *records, header=""):
    pytest.importorskip("cyvcf2")
    rows = [record.split() for record in records]
    lines = [
        f"##fileformat=VCFv4.3{header}",
        *(f"##contig=<ID={name}>" for name in {row[0] for row in rows}),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DS,Number=A,Type=Float,Description="">',
        '##FORMAT=<ID=GP,Number=G,Type=Float,Description="">',
        "\t".join([*"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT".split(), *"abcdef"]),
        *("\t".join([r[0], str(i + 1), ".", *"AG...", *r[1:]]) for i, r in enumerate(rows)),
    ]
    (folder / "panel.vcf").write_text("\n".join(lines) + "\n")
    return folder / "panel.vcf"


def compress(path):
    with pa.output_stream(f"{path}.zst", "zstd") as file:
        file.write(path.read_bytes())
    path.unlink()


@pytest.fixture
def X(rng):
    return rng.binomial(2, rng.uniform(0.2, 0.8, 12), (40, 12)).astype(float)


@pytest.mark.parametrize(
    ("record", "expected"),
    [  # The dosages are those of `plink2 --vcf dosage=DS`.
        ("1 GT:DS 0/1:. ./.:1.3 1/1:1.8 1:0.8 0/1 0/0:0", [1, 1.3, 1.8, 1.6, 1, 0]),
        ("X GT:DS 1:0.9 0:0.2 1/1:1.8 .:0.7 1:. 0/1:1.1", [1.8, 0.4, 1.8, 1.4, 2, 1.1]),
        ("X GT 1 0 1/1 0|0 1 0/1", [2, 0, 2, 0, 2, 1]),
        ("X GT:GP 1:.1,.9 0:1,0 1/1:0,.2,.8 0/0:. 1:0,1 0/1:0,1,0", [1.8, 0, 1.8, 0, 2, 1]),
        ("MT GT:DS 1:0.9 0:0 1:1 0:. 1:1 0:0.1", [0.9, 0, 1, 0, 1, 0.1]),
        ("Y GT 1 0 . . 1 0", [1, 0, 1, 0]),
    ],
)
def test_dosages_and_haploid_calls_in_vcf(tmp_path, record, expected):
    found = jaxstats.read_genotypes(write_vcf(tmp_path, record))
    np.testing.assert_allclose(found.counts, [expected], atol=1e-6)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("X DS 0.9 0.2 1.8 0.7 0 1.1", "DS without GT"),
        ("X GT:DS 1:2 0:0 0:0 0:0 0:0 0:0", "dosage above"),
        ("1 GT 0/0/1/1 0/0 0/0 0/0 0/0 0/1", "polyploid"),
    ],
)
def test_calls_of_unknown_scale_are_refused(tmp_path, record, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.read_genotypes(write_vcf(tmp_path, record))


@pytest.mark.parametrize("indexed", [True, False])
def test_bgen_with_phased_haploid_and_missing_samples(tmp_path, indexed):
    path, ploidy = tmp_path / "panel.bgen", np.array([2, 2, 2, 2, 1, 1], np.uint8)
    diploid = [[1, 0, 0], [0, 1, 0], [0.2, 0.2, 0.6], [0, 0, 1]]
    phased = np.tile([[1, 0, 0.4, 0.6], [0, 1, 0, 1]], (3, 1))
    with bgen.BgenWriter(path, 6) as file:
        file.add_variant("", "rs0", "01", 5, ["A", "G"], np.array([*diploid, *diploid[:2]]))
        mixed = np.array([*diploid, [0.2, 0.8, NA], [1, 0, NA]])
        file.add_variant("", "rs1", "X", 5, ["A", "G"], mixed, ploidy)
        file.add_variant("", "rs2", "X", 6, ["C", "T"], phased, phased=True)
        file.add_variant("", "rs3", "X", 7, ["C", "T"], np.array([*diploid, [NA] * 3, [1, 0, 0]]))
    if not indexed:
        Path(f"{path}.bgi").unlink()
    found = jaxstats.read_genotypes(path, "23:1-10")
    assert (found.variants.variant_id + found.variants.allele).tolist() == ["rs1G", "rs2T", "rs3T"]
    expected = [[0, 1, 1.4, 2, 1.6, 0], [0.6, 2] * 3, [0, 1, 1.4, 2, 0.88, 0]]
    np.testing.assert_allclose(found.counts, expected, atol=0.01)

    (keep := tmp_path / "keep.txt").write_text("1\n3\n")
    with pytest.raises(ValueError, match="no sample IDs"):
        jaxstats.read_genotypes(path, keep=keep)
    rows = "".join(f"f {i + 1} 0\n" for i in range(6))
    path.with_suffix(".sample").write_text(f"ID_1 ID_2 missing\n0 0 0\n{rows}")
    np.testing.assert_allclose(jaxstats.read_genotypes(path, "1", keep=keep).counts, [[0, 1.4]])


def test_a_pgen_with_a_compressed_pvar_that_declares_its_species(tmp_path, X):
    with pgenlib.PgenWriter(bytes(tmp_path / "cow.pgen"), *X.shape) as writer:
        writer.append_biallelic_batch(np.ascontiguousarray(X.T, np.int8))
    rows = "".join(f"{[23, 30][i % 2]}\t{i + 1}\tv{i}\tA\tG\n" for i in range(12))
    header = "##chrSet=<autosomePairCt=29,X,Y,M>\n#CHROM\tPOS\tID\tREF\tALT\n"
    (tmp_path / "cow.pvar").write_text(header + rows)
    (tmp_path / "cow.psam").write_text("#IID\n" + "\n".join(map(str, range(40))))
    compress(tmp_path / "cow.pvar")
    np.testing.assert_array_equal(jaxstats.read_genotypes(tmp_path / "cow", "X").counts, X.T[1::2])


@pytest.mark.parametrize(
    ("names", "region", "autosomes", "meant"),
    [
        ("1 23 25", "chrX", None, "23 25"),
        ("1 PAR1 X", "23", None, "PAR1 X"),
        ("1 24 26", "MT", None, "26"),
        ("1 23 X", "23", None, "23"),
        ("1 23 X", "X", None, "X"),
        ("23 24 25", "23", None, "23"),
        ("23 29 30", "X", None, ""),
        ("23 29 30", "X", 29, "30"),
        ("19 20 23", "M", 19, "23"),
    ],
)
def test_chromosome_codes(tmp_path, X, names, region, autosomes, meant):
    path = write_bed(tmp_path / "panel.bed", X[:, :3], names.split(), [5, 6, 7])
    found = jaxstats.read_genotypes(path, f"{region}:1-9", autosomes=autosomes)
    assert found.variants.chrom.tolist() == meant.split()


def test_y_has_only_males_and_one_copy_but_an_autosome_24_has_all(tmp_path, X):
    sex, calls = np.arange(40) % 2 + 1, 2 * (X > 0)
    path = write_bed(tmp_path / "y.bed", calls, 24, range(1, 13), sex=sex)
    np.testing.assert_array_equal(jaxstats.read_genotypes(path, "24").counts, calls[::2].T / 2)
    path = write_bed(tmp_path / "autosome.bed", X, 24, range(1, 13), sex=sex)
    np.testing.assert_array_equal(jaxstats.read_genotypes(path, "24").counts, X.T)


@pytest.mark.parametrize("line", ["{}", "0 {}", '"0","{}"', "FID\tIID\n0\t{}"])
def test_files_with_other_samples_in_another_order_and_keep(tmp_path, X, line):
    names = np.array([f"s{i}" for i in range(40)])
    write_bed(tmp_path / "chr23.bed", X[:, :6], 23, range(1, 7), iid=names)
    write_bed(tmp_path / "chrXY.bed", X[:4:-1, 6:], "XY", range(7, 13), iid=names[:4:-1])
    *header, row = line.split("\n")
    listed = [row.format(name) for name in [*names[20::-1], "stranger"]]
    (tmp_path / "keep.txt").write_text("\n".join([*header, *listed]))
    found = jaxstats.read_genotypes(tmp_path / "chr{chrom}", "X", keep=tmp_path / "keep.txt")
    np.testing.assert_array_equal(found.counts, X[5:21].T)


def test_files_that_share_variants_are_refused(tmp_path, X):
    paths = [write_bed(tmp_path / f"{name}.bed", X, 1, range(1, 13)) for name in ("eur", "afr")]
    with pytest.raises(ValueError, match="both hold 1:1"):
        jaxstats.read_genotypes(paths)


@pytest.mark.parametrize(
    "style",
    [
        {"sep": "\t"},
        {"index": False},
        {"sep": " ", "index_label": False, "quoting": 2},
        {"sep": ";", "decimal": ",", "index_label": "SNP"},
    ],
)
def test_a_matrix_whose_first_row_names_its_variants(tmp_path, X, style):
    names, R = [f"v{i}" for i in range(11, -1, -1)], np.corrcoef(X.T)
    pd.DataFrame(R, names, names).to_csv(path := tmp_path / "ld.txt", **style)
    with pytest.raises(ValueError, match="--ld-allele"):
        jaxstats.read_ld(path)
    write_bed(tmp_path / "panel.bed", X, 1, range(1, 13))
    found = jaxstats.read_ld(path, tmp_path / "panel.bim", "alt")
    assert found.variants.position.tolist() == list(range(12, 0, -1))
    np.testing.assert_allclose(found.correlations(np.arange(12)), R, atol=1e-6)
    pd.DataFrame(R).to_csv(path, **style)  # labels that only count
    found = jaxstats.read_ld(path, tmp_path / "panel.bim", "alt")
    np.testing.assert_allclose(found.correlations(np.arange(12)), R, atol=1e-6)


def test_a_bim_beside_its_genotypes_does_not_show_the_allele(tmp_path, X):
    write_bed(tmp_path / "panel.bed", X, 1, range(1, 13))
    np.savetxt(path := tmp_path / "panel.ld", np.corrcoef(X.T))
    with pytest.raises(ValueError, match="--ld-allele"):
        jaxstats.read_ld(path)
    found = jaxstats.read_ld(path, allele="minor")
    assert found.counts_minor
    np.testing.assert_allclose(found.variants.frequency, X.mean(0) / 2, atol=1e-6)
    report = "".join(f"   1  v{i}   A   G   0.25   80\n" for i in range(12))
    path.with_suffix(".frq").write_text(" CHR  SNP  A1  A2   MAF  NCHROBS\n" + report)
    assert set(jaxstats.read_ld(path, allele="minor").variants.frequency) == {0.75}
    for ending in (".bed", ".fam"):
        path.with_suffix(ending).unlink()
    path.with_suffix(".log").write_text("Options in effect:\n  --bfile panel\n  --r square\n")
    with pytest.raises(ValueError, match="--ld-allele"):
        jaxstats.read_ld(path)


def test_plink_2s_compressed_matrix_finds_its_side_files(tmp_path, X):
    np.savetxt(path := tmp_path / "run.unphased.vcor1", np.corrcoef(X.T), delimiter="\t")
    Path(f"{path}.vars").write_text("".join(f"v{i}\n" for i in range(12)))
    rows = "".join(f"1\tv{i}\tA\tG\t{i / 20}\t80\n" for i in range(19, -1, -1))
    (tmp_path / "run.afreq").write_text("#CHROM\tID\tREF\tALT\tALT_FREQS\tOBS_CT\n" + rows)
    compress(path)
    compress(tmp_path / "run.afreq")
    found = jaxstats.read_ld(f"{path}.zst", allele="major")
    np.testing.assert_allclose(found.variants.frequency, np.arange(12) / 20)
    assert len(found.files) == 3


@pytest.mark.parametrize(
    "text",
    [
        '"chr" "start" "end"\n"1" 2 100 2000\n',
        '"","chr","start","end"\n"1",2,100,2000\n',
        "lead_bp\tCHR\tEnd.BP\tStart.BP\n150\t2\t2,000\t100\n",
    ],
)
def test_regions_are_read_by_their_columns_names(tmp_path, text):
    (tmp_path / "loci.txt").write_text(text)
    assert read_regions(tmp_path / "loci.txt") == [Region("2", 100, 2000)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 100 2000\n", "chromosome or with a label"),
        ("chr lead lo hi\n2 150 300 2000\n", "are unknown"),
        ("chr start end\n2 1000 2000 3000\n", "more fields"),
        ("2 NA NA\n2 100 2000\n", "not a region"),
    ],
)
def test_regions_are_never_guessed(tmp_path, text, message):
    (tmp_path / "loci.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_regions(tmp_path / "loci.txt")


@pytest.mark.parametrize(
    ("chrom", "copies_in_males"), [("X", 1), ("23", 1), ("XY", 2), ("25", 2), ("PAR1", 2)]
)
def test_a_male_is_one_allele_in_a_frequency_on_x(tmp_path, X, chrom, copies_in_males):
    sex = np.arange(40) % 2 + 1
    calls = np.where(sex[:, None] == 1, 2 * (X > 0), X)
    path = write_bed(tmp_path / "x.bed", calls, chrom, range(1, 13), sex=sex)
    expected = np.average(calls / 2, 0, np.where(sex == 1, copies_in_males, 2))
    np.testing.assert_allclose(jaxstats.read_genotypes(path, "X").variants.frequency, expected)


@pytest.mark.parametrize("samples", [2, 63, 64, 65, 66, 16_383, 16_384, 300_001])
def test_a_bed_of_any_number_of_samples_is_read_as_it_was_written(tmp_path, rng, samples):
    X = rng.integers(3, size=(samples, 20)).astype(float)
    X[:, 0] = 2  # the greatest sum
    found = jaxstats.read_genotypes(write_bed(tmp_path / "g.bed", X, 1, range(1, 21)))
    np.testing.assert_array_equal(found.counts, X.T)
    np.testing.assert_allclose(found.variants.frequency, X.mean(0) / 2)


@pytest.mark.parametrize("start", [b"\x6c\x1b\x00", b"chr"])
def test_a_bed_of_another_layout_is_refused(tmp_path, X, start):
    path = write_bed(tmp_path / "g.bed", X, 1, range(1, 13))
    path.write_bytes(start + path.read_bytes()[3:])
    with pytest.raises(ValueError, match=r"g\.bed.*--make-bed"):
        jaxstats.read_genotypes(path)


@pytest.mark.parametrize(
    ("chrom", "few"), [("1", []), ("X", [1, 2]), ("Y", [1, 2]), ("MT", [1, 2])]
)
def test_a_haploid_carrier_adds_one_to_the_minor_allele_count(tmp_path, chrom, few):
    carriers = 2.0 * (np.arange(20)[:, None] < np.arange(1, 5))
    path = write_bed(tmp_path / "g.bed", carriers, chrom, range(1, 5), sex=[1] * 20)
    variants = without_rare(jaxstats.read_genotypes(path), 2 if chrom == "1" else 3, 0).variants
    assert variants.position[variants.problem != ""].tolist() == few
