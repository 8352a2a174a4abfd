# The init container's image: files to copy, and a `cp` to copy them with. It holds no Ray.
# From the repository's root:  docker build -f config/Dockerfile -t my-team/kuberay-provider:0.1 .
# For both processors:  docker buildx build --platform linux/amd64,linux/arm64 --push, and the same.
# The payload suits both, and no step runs on the target's processor, so that needs no emulator.
FROM --platform=$BUILDPLATFORM python:3.12-slim AS build
WORKDIR /src
COPY config/image config/image
COPY kuberay_provider kuberay_provider
RUN config/image/build.sh /payload

FROM busybox:1.37
COPY --from=build /payload /payload
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
CMD ["cp", "-R", "/payload/.", "/opt/kuberay-provider"]
