FROM python:3.11-slim

COPY pyproject.toml README.md /tmp/freshrec/
COPY src /tmp/freshrec/src
# torch's CPU build is gigabytes smaller than its default one, but has an index of its own, which some networks block.
RUN pip install --no-cache-dir uv \
    && export UV_SYSTEM_PYTHON=1 UV_SYSTEM_CERTS=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 \
    && { uv pip install '/tmp/freshrec[registry]' --torch-backend cpu || uv pip install '/tmp/freshrec[registry]'; } \
    && pip uninstall --yes uv \
    && rm -r /tmp/freshrec \
    && useradd --create-home --uid 10001 freshrec

USER freshrec
WORKDIR /home/freshrec
# The installed package is read-only to this user, so Numba keeps its compiled kernels here.
ENV NUMBA_CACHE_DIR=/home/freshrec/.cache/numba
# A short demo compiles the kernels. On another kind of processor, the first start compiles them again.
RUN freshrec demo --port 0 --seconds 1
EXPOSE 8000
CMD ["freshrec", "--help"]
