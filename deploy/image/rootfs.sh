#!/bin/sh
# Makes all that an image holds: one program, the libraries that it links, and the CAs for reaching a trace collector.
# The Dockerfile and the tests on real nodes both use it.
set -eu
program=$1 root=$2

install -D "$program" "$root/bin/$(basename "$program")"
ldd "$program" | grep -o '/[^ ]*' | while read -r library; do
    install -D "$library" "$root$library"
done
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
