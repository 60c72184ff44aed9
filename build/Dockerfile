# The image of `make image`, for those who prefer Docker. Needs BuildKit, which keeps file capabilities.
#   docker build -f build/Dockerfile --build-arg VERSION=v1 -t REF .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETPLATFORM
ARG VERSION=devel
RUN go run ./build/image -platforms "$TARGETPLATFORM" -rootfs /rootfs.tar \
      -ldflags "-s -w -X example.com/nodebridge/internal/version.Version=$VERSION" \
 && mkdir /rootfs && tar -C /rootfs --xattrs --xattrs-include=security.capability -xpf /rootfs.tar

FROM scratch
COPY --from=build /rootfs/ /
USER 65532:65532
WORKDIR /
EXPOSE 53/tcp 53/udp
ENTRYPOINT ["/coredns"]
