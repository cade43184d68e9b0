#!/bin/sh
# The CGI script of the test's web server.
reply() { printf 'Status: %s\r\n\r\n%s' "$1" "$VERSION"; }

case $PATH_INFO in
/slow)
    touch "/tmp/busy.$$"
    sleep 2
    reply 200
    rm "/tmp/busy.$$"
    ;;
/idle) if ls /tmp/busy.* >/dev/null 2>&1; then reply 503; else reply 200; fi ;;
/caught-up) if [ "$VERSION" = lagging ]; then reply 503; else reply 200; fi ;;
*) reply 404 ;;
esac
