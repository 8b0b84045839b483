# From the repository's root:
#   docker build -f docker/Dockerfile -t jaxstats .
#   docker build -f docker/Dockerfile --build-arg FLAVOUR=cuda -t jaxstats:cuda .
# JAX's wheels bring CUDA's libraries, so both images have the same base.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
ARG FLAVOUR=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY docker/requirements-build.txt docker/requirements-${FLAVOUR}.txt /locks/
# Behind a proxy with its own certificate, add: --secret id=ca,src=CERTIFICATE
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
    && python3 -m venv /opt/build \
    && /opt/build/bin/pip install --require-hashes -r /locks/requirements-build.txt \
    && python3 -m venv /opt/jaxstats \
    && /opt/jaxstats/bin/pip install --require-hashes -r /locks/requirements-${FLAVOUR}.txt
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY experiments experiments
COPY jaxstats jaxstats
RUN /opt/build/bin/hatchling build -t wheel \
    && /opt/jaxstats/bin/pip install --no-deps --no-index dist/*.whl

FROM ${BASE}
COPY --from=build /opt/jaxstats /opt/jaxstats
# The cache holds programs that get run, so only its user may write there. Any other user
# compiles each time, or sets XDG_CACHE_HOME.
RUN useradd --uid 1000 jaxstats && install -d -m 1777 /results && install -d -m 700 -o 1000 /cache
ENV PATH=/opt/jaxstats/bin:$PATH HOME=/tmp XDG_CACHE_HOME=/cache USER=jaxstats \
    MPLCONFIGDIR=/tmp/matplotlib
USER 1000
WORKDIR /results
ENTRYPOINT ["jaxstats"]
CMD ["--help"]
