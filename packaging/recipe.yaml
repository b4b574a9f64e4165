# For rattler-build. conda-forge has no libunarr, so this package can't read Deflate64.
package:
  name: mdsfs
  version: "@VERSION@"

source:
  path: mdsfs-@VERSION@.tar.gz
  sha256: "@SHA256@"

build:
  number: 0
  python:
    version_independent: true
  script:
    - >-
      ./configure -q --prefix="$PREFIX" --disable-static --without-unarr
      --with-{fuse,zlib,zstd,snappy,brotli,lz4,libarchive,lmdb,http,liburing}
    - make -s -j"$CPU_COUNT" install noinst_PROGRAMS=
    - find "$PREFIX/lib" -name 'libmds*.la' -delete

requirements:
  build:
    - gcc_${{ target_platform }} 14.*
    - sysroot_${{ target_platform }} 2.28.*
    - make
    - pkg-config
  host:
    - python
    - brotli
    - expat
    - jansson
    - libarchive
    - libcurl
    - libfuse3
    - libiconv
    - liburing
    - lmdb
    - lz4-c
    - openssl
    - snappy
    - xxhash
    - zlib
    - zstd
  run:
    - python >=3.8
    - lmdb
  ignore_run_exports:
    by_name:
      - python_abi

tests:
  - script:
      - mdsfs --version
      - mkdir data && echo sample >data/file
      - mdsfs run data ds --no-fuse --cache-dir cache -- grep sample ds/file
      - python -c 'import mdsfs._libmds as libmds; libmds.library()'

about:
  summary: A caching file system for training data
  license: MIT
  license_file: LICENSE
