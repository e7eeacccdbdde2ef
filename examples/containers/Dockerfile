# Any image with BusyBox's httpd and wget will do.
ARG BASE=busybox:1.37
FROM ${BASE}
COPY site /site
CMD ["httpd", "-f", "-v", "-p", "8080", "-h", "/site"]
