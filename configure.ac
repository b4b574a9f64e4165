AC_PREREQ([2.69])
AC_INIT([mdsfs], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AC_PROG_CC
AC_PROG_LN_S
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
LT_INIT
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

PKG_CHECK_MODULES([URING], [liburing >= 2.2], [],
	[AC_MSG_ERROR([liburing is missing: install liburing-dev, or run ./bootstrap build])])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8], [],
	[AC_MSG_ERROR([xxhash is missing: install libxxhash-dev, or run ./bootstrap build])])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11], [],
	[AC_MSG_ERROR([jansson is missing: install libjansson-dev, or run ./bootstrap build])])

AC_ARG_WITH([fuse], [AS_HELP_STRING([--without-fuse], [build only the preload front end])], [], [with_fuse=yes])
MDSFS_OPTIONAL([fuse], [FUSE], [fuse3 >= 3.14], [libfuse3-dev])
AC_ARG_WITH([zlib], [AS_HELP_STRING([--without-zlib], [leave out deflate in zip, and gzip])])
MDSFS_OPTIONAL([zlib], [ZLIB], [zlib], [zlib1g-dev])
AC_ARG_WITH([zstd], [AS_HELP_STRING([--without-zstd], [leave out zstd in tar and Parquet])])
MDSFS_OPTIONAL([zstd], [ZSTD], [libzstd], [libzstd-dev])
AC_ARG_WITH([snappy], [AS_HELP_STRING([--without-snappy], [leave out snappy in Parquet])])
MDSFS_OPTIONAL([snappy], [SNAPPY], [snappy], [libsnappy-dev])
AC_ARG_WITH([brotli], [AS_HELP_STRING([--without-brotli], [leave out Brotli in Parquet])])
MDSFS_OPTIONAL([brotli], [BROTLI], [libbrotlidec], [libbrotli-dev])
AC_ARG_WITH([lz4], [AS_HELP_STRING([--without-lz4], [leave out LZ4 in Parquet])])
MDSFS_OPTIONAL([lz4], [LZ4], [liblz4], [liblz4-dev])
AC_ARG_WITH([libarchive],
	[AS_HELP_STRING([--without-libarchive], [leave out bzip2, xz, lz4 and sparse members in tar])])
MDSFS_OPTIONAL([libarchive], [LIBARCHIVE], [libarchive >= 3.4], [libarchive-dev])
AC_ARG_WITH([unarr], [AS_HELP_STRING([--without-unarr], [leave out Deflate64 in zip])])
MDSFS_OPTIONAL([unarr], [UNARR], [libunarr], [libunarr-dev])
AC_ARG_WITH([lmdb], [AS_HELP_STRING([--without-lmdb], [leave out writing LMDB])])
MDSFS_OPTIONAL([lmdb], [LMDB], [lmdb], [liblmdb-dev])
AC_ARG_WITH([http], [AS_HELP_STRING([--without-http], [leave out HTTP and S3 sources])])
MDSFS_OPTIONAL([http], [HTTP], [libcurl >= 7.68 libcrypto expat], [libcurl4-openssl-dev libssl-dev libexpat1-dev])
AC_DEFINE_UNQUOTED([MDSFS_FEATURES], ["$mdsfs_features"], [The optional parts, for --version.])

PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

WARN_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wno-format-truncation -Wno-unknown-warning-option"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])

AC_ARG_ENABLE([sanitizer], [AS_HELP_STRING([--enable-sanitizer=LIST], [build programs with -fsanitize=LIST])],
	[SANITIZE_CFLAGS="-fsanitize=$enableval -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_ARG_ENABLE([fuzz], [AS_HELP_STRING([--enable-fuzz], [build the fuzz targets (needs clang)])])
AS_IF([test "$enable_fuzz" = yes], [SANITIZE_CFLAGS="$SANITIZE_CFLAGS -fsanitize=fuzzer-no-link"])
AM_CONDITIONAL([FUZZ], [test "$enable_fuzz" = yes])
AC_SUBST([SANITIZE_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
AC_MSG_NOTICE([optional parts:$mdsfs_features])
