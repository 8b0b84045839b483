"""What `finemap` assumes of the LD, the sample sizes and the trait, and that it says so."""

import bed_reader
import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxstats
from tests import oracles
from tests.test_susie_panels import PANEL, ROOT, STUDY, N, P, R, loci

pytestmark = pytest.mark.end_to_end


def write_genotypes(folder, counts):
    n, p = counts.shape
    listed = {
        "chromosome": ["1"] * p,
        "sid": [f"v{j}" for j in range(p)],
        "bp_position": np.arange(p) + 1,
        "allele_1": ["A"] * p,
        "allele_2": ["G"] * p,
        "iid": [f"s{i}" for i in range(n)],
    }
    bed_reader.to_bed(folder / "g.bed", counts.astype(np.float32, order="F"), listed)
    return folder / "g.bed"


def run(folder, z, n=N, panel=PANEL, **options):
    columns = {"chr": 1, "bp": np.arange(len(z)) + 1, "snp": [f"v{j}" for j in range(len(z))]}
    columns |= {"effect_allele": "A", "other_allele": "G", "z": z, "n": n}
    columns["eaf"] = STUDY.mean(0)[: len(z)] / 2
    pd.DataFrame(columns).to_csv(folder / "gwas.csv", index=False)
    given, said = {"sumstats": folder / "gwas.csv", "genotypes": write_genotypes(folder, panel)}, []
    (found,) = jaxstats.finemap(
        out=folder / "out", say=said.append, **given, **options
    ).itertuples()
    return found, said


def table(folder, name):
    return pd.read_csv(folder / f"out/{name}.tsv", sep="\t")


def test_the_fit_is_that_of_susie_rss_and_says_what_it_assumed(tmp_path, rng):
    z, n, _ = (values[:, 0] for values in loci(rng, 1, missing=0.2))
    z *= 40 / np.abs(z).max()
    found, said = run(tmp_path, z, n)
    frequencies = STUDY.mean(0) / 2, PANEL.mean(0) / 2
    fit = jaxstats.susie_rss(z, np.corrcoef(PANEL.T), n, 500, frequencies=frequencies)
    np.testing.assert_allclose(table(tmp_path, "variants").pip, fit.pip, atol=1e-3)
    assert (found.n_min, found.n_max, found.dropped) == pytest.approx((0.4 * N, N, 0))
    assert found.panel_size == pytest.approx(fit.panel_size, rel=1e-3)
    assert sum("costs power" in line for line in said) == 1
    assert "80,000 to 200,000" in (tmp_path / "out/report.html").read_text()


def test_a_causal_variant_that_is_constant_in_the_panel_stays_a_candidate(tmp_path, rng):
    causal = np.abs(np.sort(np.abs(R))[:, -2] - 0.8).argmin()
    panel = np.where(np.arange(P) == causal, 0, PANEL)
    found, _ = run(tmp_path, 20 * R[causal] + ROOT @ rng.normal(size=P), panel=panel)
    assert table(tmp_path, "credible_sets").variant_id.tolist() == [f"v{causal}"]
    assert "LD was inferred" in found.message


def test_a_flipped_proxy_is_dropped_and_listed(tmp_path, rng):
    lead = np.argmax((np.abs(R) > 0.8).sum(0))
    proxy = np.abs(np.abs(R[lead]) - 0.85).argmin()
    z = (15 * R[lead] + ROOT @ rng.normal(size=P)) * np.where(np.arange(P) == proxy, -1, 1)
    found, _ = run(tmp_path, z)
    assert (found.status, found.suspects) == ("ok", f"v{proxy}")
    assert table(tmp_path, "dropped").reason.tolist() == ["sign contradicts the LD"]
    assert f"v{lead}" in table(tmp_path, "credible_sets").variant_id.tolist()


def test_a_crowded_locus_gets_more_effects_and_columns(tmp_path, rng):
    panel = rng.binomial(2, 0.3, (3000, 40))
    own = np.corrcoef(panel.T)
    z = 9 * own[:12].sum(0) + np.linalg.cholesky(own) @ rng.normal(size=40)
    found, said = run(tmp_path, z, 3000, panel, panel_size=np.inf)
    assert (found.sets, found.panel_size) == (12, np.inf)
    assert table(tmp_path, "lbf").columns[-1] == "lbf_variable20"
    assert not any("costs power" in line for line in said)


def test_cases_and_controls_get_log_odds_and_rare_variants_are_listed(tmp_path, rng):
    X = np.c_[oracles.genotypes(rng, 1500, 30), np.arange(1500) < 3, np.arange(1500) < 20]
    y = 1 + (rng.random(1500) < special.expit(X[:, 4] - 2))
    pd.DataFrame({"IID": [f"s{i}" for i in range(1500)], "ill": y}).to_csv(
        tmp_path / "y.csv", index=False
    )
    given = {"genotypes": write_genotypes(tmp_path, X), "phenotypes": tmp_path / "y.csv"}
    jaxstats.finemap(out=tmp_path / "out", **given)
    fit = jaxstats.susie(np.delete(X, 30, 1), y, family="binomial", tol=1e-6)
    np.testing.assert_allclose(table(tmp_path, "variants").posterior_mean, fit.coef, atol=1e-4)
    assert table(tmp_path, "dropped").reason.tolist() == ["minor allele count below 5"]
    jaxstats.finemap(out=tmp_path / "linear/out", family="gaussian", mac=0, maf=0.01, **given)
    assert table(tmp_path / "linear", "dropped").variant_id.tolist() == ["v30", "v31"]
    assert table(tmp_path / "linear", "variants").posterior_mean.max() < 0.3 < fit.coef.max()
