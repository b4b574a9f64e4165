#!/bin/bash
# Starts SeaweedFS on the job's own node disks, with no root, and runs mdsfs with that as its shared cache.
# The arguments are those of mdsfs run. Start it once on each node:
#
#     srun --ntasks-per-node=1 run-with-seaweedfs.sh SOURCE DIR -- torchrun ...
#
# It needs weed and curl. The store ends with the job. Its ports ask for no login, so whoever can reach the nodes
# can read the data, and change what the job reads.
#
# TIER_HEAD: the first node's address. TIER_ADDRESS: this node's. TIER_PORT: the first of 4 + 4 × nodes ports.
# The data goes under SLURM_TMPDIR or TMPDIR, which must be on the node's own disk.
# shellcheck disable=SC2317 # some functions are called only by name
set -euo pipefail

hash weed curl mdsfs

rank=$SLURM_NODEID nodes=${SLURM_STEP_NUM_NODES:-$SLURM_JOB_NUM_NODES}
head=${TIER_HEAD:-$(scontrol show hostnames "${SLURM_STEP_NODELIST:-$SLURM_JOB_NODELIST}" | sed -n 1p)}
address=${TIER_ADDRESS:-$(hostname)}
port=${TIER_PORT:-$((20000 + SLURM_JOB_ID % 100 * 100))}
own=$((port + 4 + 4 * rank))
master=$head:$port filer=$head:$((port + 2))
folder=$(mktemp -d "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/mdsfs-tier.XXXXXX")
servers=()

finish() {
	kill -KILL "${servers[@]}" 2>/dev/null || true
	wait 2>/dev/null
	rm -rf "$folder"
	[ "$rank" != 0 ] || rm -f /tmp/seaweedfs-*-{"$port",$((port + 2))}.sock
	rm -f /tmp/seaweedfs-*-{"$own",$((own + 2))}.sock
}
trap finish EXIT

serve() {
	mkdir "$folder/$1"
	(cd "$folder/$1" && exec weed -logtostderr "$@") >>"$folder/log" 2>&1 &
	servers+=($!)
	disown $!
}

ask() {
	curl --silent --fail --noproxy '*' --max-time 10 "$@"
}

# Runs a command until it succeeds, for at most $1 seconds.
await() {
	local deadline=$((SECONDS + $1))
	until "${@:2}" >/dev/null; do
		[ $SECONDS -lt $deadline ] || return 1
		sleep 0.2
	done
}

all_joined() {
	[ "$(ask "$master/dir/status" | grep -o '"Url"' | wc -l)" -ge "$nodes" ]
}

# A new master takes some seconds to make its first volumes, and writes would wait for that.
prepare() {
	[ "$rank" = 0 ] || return 0
	await 120 all_joined &&
		await 60 ask --max-time 60 "$master/vol/grow?collection=tier&count=$((2 * nodes))" &&
		await 60 ask -F 'file=ready;filename=ready' "$filer/buckets/tier/ready"
}

all_done() {
	local names
	names=$(ask -H 'Accept: application/json' "$filer/done/?limit=$nodes") || return 0
	[ "$(grep -o '"FullPath"' <<<"$names" | wc -l)" -ge "$nodes" ]
}

secret=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
cat >"$folder/s3.json" <<END
{"identities": [{"name": "job", "credentials": [{"accessKey": "job", "secretKey": "$secret"}], "actions": ["Admin"]}]}
END
# The source may need the user's own profiles.
cat "${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}" >"$folder/credentials" 2>/dev/null || true
printf '\n[mdsfs-tier]\naws_access_key_id = job\naws_secret_access_key = %s\n' "$secret" >>"$folder/credentials"

if [ "$rank" = 0 ]; then
	# Enough volumes are written at once to keep every node's disk in use.
	WEED_MASTER_VOLUME_GROWTH_COPY_1=$((2 * nodes)) serve master -ip="$head" -mdir=. -port="$port" \
		-port.grpc=$((port + 1)) -peers=none -telemetry=false -volumeSizeLimitMB=1000
	serve filer -ip="$head" -master="$master.$((port + 1))" -port=$((port + 2)) -port.grpc=$((port + 3))
fi
serve volume -ip="$address" -master="$master.$((port + 1))" -dir=. -max=0 -port="$own" -port.grpc=$((own + 1))
# Each node has its own gateway, so that no node carries the others' bytes.
serve s3 -ip.bind=127.0.0.1 -filer="$filer.$((port + 3))" -config=../s3.json -port=$((own + 2)) \
	-port.grpc=$((own + 3)) -port.iceberg=0

tier=(--shared-cache s3://tier --shared-cache-endpoint "http://127.0.0.1:$((own + 2))" --shared-cache-profile mdsfs-tier)
if ! { prepare && await 240 ask "$filer/buckets/tier/ready" && await 60 ask "127.0.0.1:$((own + 2))/status"; }; then
	echo "SeaweedFS didn't start, so this node runs without a shared cache. Its log ends:" >&2
	tail -n 5 "$folder/log" >&2
	tier=()
fi

# Slurm signals the command as well, and the store has to outlast it.
trap : HUP INT TERM USR1 USR2
status=0
AWS_SHARED_CREDENTIALS_FILE=$folder/credentials mdsfs run "${tier[@]}" "$@" || status=$?
# The other nodes may still be reading from this one's disk.
if [ $status = 0 ] && ask -X POST "$filer/done/$rank/" >/dev/null; then
	await 60 all_done || true
fi
exit $status
