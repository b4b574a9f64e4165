# One non-recursive build. Each part adds to the lists below in its own part.am.
ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr
AR_FLAGS = cr

AM_CPPFLAGS = -include config.h -I$(top_srcdir)/src -I$(top_srcdir) $(URING_CFLAGS) $(XXHASH_CFLAGS) \
	$(JANSSON_CFLAGS) $(FUSE_CFLAGS) $(ZLIB_CFLAGS) $(ZSTD_CFLAGS) $(SNAPPY_CFLAGS) \
	$(BROTLI_CFLAGS) $(LZ4_CFLAGS) $(LIBARCHIVE_CFLAGS) $(UNARR_CFLAGS) $(LMDB_CFLAGS) $(HTTP_CFLAGS)
# Libraries that load into other people's processes can't bring a sanitizer's runtime with them.
GUEST_CFLAGS = -std=gnu11 -pthread $(WARN_CFLAGS)
AM_CFLAGS = $(GUEST_CFLAGS) $(SANITIZE_CFLAGS)
CORE_LIBS = libcore.a $(URING_LIBS) $(XXHASH_LIBS) $(JANSSON_LIBS) $(ZLIB_LIBS) $(ZSTD_LIBS) $(SNAPPY_LIBS) \
	$(BROTLI_LIBS) $(LZ4_LIBS) $(LIBARCHIVE_LIBS) $(UNARR_LIBS) $(LMDB_LIBS) $(HTTP_LIBS) $(ICONV_LIBS) -lm

bin_PROGRAMS = mdsfs
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
dist_man_MANS =
dist_doc_DATA = CHANGELOG.md
BUILT_SOURCES = command-list.h
CLEANFILES = command-list.h
EXTRA_DIST = LICENSE
TESTS =
INSTALL_HOOKS =
UNINSTALL_HOOKS =

# Everything but the front ends and the commands' main files: what unit tests and fuzz targets link.
noinst_LIBRARIES = libcore.a
libcore_a_SOURCES =
mdsfs_SOURCES =
mdsfs_LDADD = $(CORE_LIBS) $(FUSE_LIBS)
# NAME here is `const struct command NAME_command` in mdsfs_SOURCES.
COMMANDS =
UNIT_TESTS =

include src/base/part.am
include src/io/part.am
include src/abi/part.am
include src/stats/part.am
include src/cache/part.am
include src/client/part.am
include src/overlay/part.am
include src/source/part.am
include src/archive/part.am
include src/scan/part.am
include src/pack/part.am
include src/engine/part.am
include src/changes/part.am
include fuse/part.am
include src/report/part.am
include src/daemon/part.am
include src/run/part.am
include src/cmd/part.am
include src/libmds/part.am
include src/python/part.am
include preload/part.am
include tests/part.am
include tests/simulation/part.am
include bench/part.am
include packaging/part.am

if HAVE_CRITERION
check_PROGRAMS += unit-tests
unit_tests_SOURCES = $(UNIT_TESTS)
unit_tests_LDADD = $(CORE_LIBS) $(CRITERION_LIBS)
TESTS += unit-tests
endif

command-list.h: Makefile
	$(AM_V_GEN)for name in $(COMMANDS); do echo "COMMAND($$name)"; done > $@

# The installed pages all lie in one folder.
INSTALL_HOOKS += install-doc-links
install-doc-links:
	sed -i 's|](docs/|](|g' "$(DESTDIR)$(docdir)/README.md" "$(DESTDIR)$(docdir)/CHANGELOG.md"

install-data-hook: $(INSTALL_HOOKS)
uninstall-hook: $(UNINSTALL_HOOKS)
