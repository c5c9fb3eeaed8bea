# Sourced by the scripts beside it: goes to the repository's root, and puts .venv and the newest
# installed LLVM first on PATH.

readonly OLDEST_LLVM=18

# The largest version, if it is new enough, among the llvm-N-dev package names on standard input.
newest_llvm() {
  sed -nE 's/^llvm-([0-9]+)-dev\b.*/\1/p' | awk -v oldest=$OLDEST_LLVM '$1 >= oldest' |
    sort -n | tail -n 1
}

installed_packages() {
  dpkg-query --show --showformat='${Package} ${db:Status-Status}\n' | sed -n 's/ installed$//p'
}

choose_tools() {
  llvm=$(installed_packages | newest_llvm)
  export PATH="$PWD/.venv/bin:${llvm:+/usr/lib/llvm-$llvm/bin:}$PATH"
}

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
choose_tools
# PyTorch is installed without bytecode, which each process would otherwise take seconds to make.
unset PYTHONDONTWRITEBYTECODE
