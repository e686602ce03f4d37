name: envbisect
description: Checks an upgrade of a Python lock file, names the packages that break it, and offers the fix as a patch.

inputs:
  command:
    description: Runs the tests in the environment of the lock, as in "pytest -q". Write no "uv run" before it.
    default: pytest
  find:
    description: Any of failure, difference and slowdown.
    default: failure
  lock:
    description: The lock file. By default, the one that has changed.
    default: ""
  base:
    description: The revision to compare with, or last-green. By default, the base of the pull request or the push.
    default: ""
  options:
    description: Any other options of "envbisect check".
    default: ""
  pass-env:
    description: The names of the variables that the tests and their packages may see.
    default: ""
  working-directory:
    description: Where the lock is sought, and the command runs.
    default: .
  name:
    description: Of the artifact and the caches. Each use in one workflow needs its own.
    default: envbisect

outputs:
  verdict:
    description: pass, fail, inconclusive, error, or unchanged if no lock has changed.
    value: ${{ steps.check.outputs.verdict }}
  patch:
    description: The path of the fix, for "git apply". It is empty if there is none.
    value: ${{ steps.check.outputs.patch }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false

    - id: packages
      uses: actions/cache/restore@v5
      with:
        path: |
          ${{ runner.temp }}/envbisect/envbisect
          ${{ runner.temp }}/envbisect/cache
        key: ${{ inputs.name }}-packages-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('**/*.lock', '**/*lock*.toml', '**/*lock.y*ml', '**/*requirements*.txt', '**/requirements/*.txt', '**/environment*.y*ml') }}
        restore-keys: ${{ inputs.name }}-packages-${{ runner.os }}-${{ runner.arch }}-

    - if: inputs.base == 'last-green'
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/envbisect/last-green
        key: ${{ inputs.name }}-green-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-green-

    - id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # The inputs reach the shell only as variables, so none of their text is run.
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        COMMAND: ${{ inputs.command }}
        FIND: ${{ inputs.find }}
        LOCK: ${{ inputs.lock }}
        BASE: ${{ inputs.base }}
        OPTIONS: ${{ inputs.options }}
        PASS_ENV: ${{ inputs.pass-env }}
      run: |
        exec "$PYTHON" -I "$GITHUB_ACTION_PATH/scripts/ci_check.py" \
          --command="$COMMAND" --find="$FIND" --lock="$LOCK" --base="$BASE" --options="$OPTIONS" \
          --pass-env="$PASS_ENV" --keep="$RUNNER_TEMP/envbisect" --out="$RUNNER_TEMP/envbisect-out"

    - if: ${{ !cancelled() && (steps.check.outputs.verdict == 'fail' || steps.check.outputs.verdict == 'inconclusive') }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/envbisect-out

    # With pass-env, the cache may hold a login, and a pull request from a fork can read the cache.
    - if: ${{ !cancelled() && steps.packages.outputs.cache-hit != 'true' && inputs.pass-env == '' }}
      uses: actions/cache/save@v5
      with:
        path: |
          ${{ runner.temp }}/envbisect/envbisect
          ${{ runner.temp }}/envbisect/cache
        key: ${{ steps.packages.outputs.cache-primary-key }}

    - if: ${{ !cancelled() && inputs.base == 'last-green' }}
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/envbisect/last-green
        key: ${{ inputs.name }}-green-${{ github.run_id }}-${{ github.run_attempt }}
