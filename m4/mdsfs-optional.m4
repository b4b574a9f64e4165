# MDSFS_OPTIONAL(name, PREFIX, pkg-config modules, Debian packages)
# Uses the modules if they are found, unless --without-name; --with-name makes them required.
AC_DEFUN([MDSFS_OPTIONAL], [
have_$1=no
AS_IF([test "$with_$1" != no], [PKG_CHECK_MODULES([$2], [$3], [have_$1=yes], [:])])
AS_IF([test "$have_$1" = yes],
	[AC_DEFINE([HAVE_$2], [1], [Built with $1.])
	 mdsfs_features="$mdsfs_features +$1"],
	[test "$with_$1" = yes],
	[AC_MSG_ERROR([$3 is missing: install $4, or configure --without-$1])],
	[mdsfs_features="$mdsfs_features -$1"])
AM_CONDITIONAL([HAVE_$2], [test "$have_$1" = yes])
])
