from jaxstats.api.susie.ld import LD as LD
