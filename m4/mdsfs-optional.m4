# MDSFS_REQUIRED(PREFIX, pkg-config modules, Debian packages)
AC_DEFUN([MDSFS_REQUIRED], [
PKG_CHECK_MODULES([$1], [$2], [], [AC_MSG_ERROR([needs $2: MDSFS_CURE([$3])])])
])

# MDSFS_OPTIONAL(name, PREFIX, pkg-config modules, Debian packages, what it gives, [header, library, function])
# Uses the modules if they are found, unless --without-name; --with-name makes them required.
# The last three find a library that some distributors ship with no pkg-config file.
AC_DEFUN([MDSFS_OPTIONAL], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $5])])
have_$1=no
AS_IF([test "$with_$1" != no], [PKG_CHECK_MODULES([$2], [$3], [have_$1=yes],
	[m4_ifval([$6], [AC_CHECK_HEADER([$6], [AC_CHECK_LIB([$7], [$8], [have_$1=yes $2_LIBS=-l$7])])], [:])])])
AS_IF([test "$have_$1" = yes],
	[AC_DEFINE([HAVE_$2], [1], [Built with $1.])
	 mdsfs_features="$mdsfs_features +$1"],
	[test "$with_$1" = yes],
	[AC_MSG_ERROR([needs $3: MDSFS_CURE([$4]); or configure --without-$1])],
	[mdsfs_features="$mdsfs_features -$1"
	 AS_IF([test "$with_$1" != no], [AC_MSG_WARN([leaving out $5: that needs $3])])])
AM_CONDITIONAL([HAVE_$2], [test "$have_$1" = yes])
])

m4_define([MDSFS_CURE],
	[install $1, or if the system has none so new, take it from conda-forge as docs/install.md shows])
