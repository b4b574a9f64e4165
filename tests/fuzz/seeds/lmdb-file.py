import pickle
import sys

import lmdb

layouts = {
    "paths": {b"cat/%d" % number: b"x" * 1500 for number in range(4)},
    "rows": {b"%d" % number: pickle.dumps((b"x" * 3000 * number, number), 2) for number in range(2)},
}
for name, records in layouts.items():
    with lmdb.open(f"{sys.argv[1]}/{name}", subdir=False, lock=False) as database:
        with database.begin(write=True) as txn:
            txn.cursor().putmulti(records.items())
