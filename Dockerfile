# The default target, `cpu`, serves every role but a GPU's worker, which has the target `cuda`.

FROM python:3.11-slim-bookworm AS base
# Workers compile their candidates, and the server those of "compile_only": with GCC, or for a GPU with NVRTC.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home polyevo \
    && install -d -o polyevo /var/lib/polyevo /var/lib/polyevo/hush
ENV PATH=/opt/polyevo/bin:$PATH POLYEVO_HOME=/var/lib/polyevo PYTHONUNBUFFERED=1
WORKDIR /var/lib/polyevo
ENTRYPOINT ["polyevo"]

FROM base AS build
COPY . /source
RUN python -m venv /opt/polyevo \
    && pip install --no-cache-dir --constraint /source/constraints.txt "/source[fleet,nvrtc]"

# Before the GPU's stages, since Docker's classic builder makes all that come before its target.
FROM base AS cpu
COPY --from=build /opt/polyevo /opt/polyevo
USER polyevo
EXPOSE 8000
CMD ["serve", "--host", "0.0.0.0"]

# pycuda is built from source, against the toolkit's headers and its stub of the driver.
FROM nvidia/cuda:13.0.1-devel-ubuntu22.04 AS toolkit

FROM build AS build-cuda
COPY --from=toolkit /usr/local/cuda-13.0 /usr/local/cuda
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && PATH=$PATH:/usr/local/cuda/bin CUDA_ROOT=/usr/local/cuda \
        pip install --no-cache-dir --constraint /source/constraints.txt "/source[fleet,cuda]"

FROM base AS cuda
COPY --from=build-cuda /opt/polyevo /opt/polyevo
# pycuda links to cuRAND. The driver itself comes from the host.
COPY --from=toolkit /usr/local/cuda-13.0/lib64/libcurand.so.10 /usr/local/lib/
RUN ldconfig
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER polyevo
CMD ["worker", "--device", "cuda"]

FROM cpu AS final
