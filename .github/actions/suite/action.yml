---
name: Run a suite
description: Runs a suite of the Makefile, with the compiled engines of earlier runs.

inputs:
  suite:
    description: The target of the Makefile
    required: true
  parts:
    description: The parts to run. By default, all of them
    default: ""

runs:
  using: composite
  steps:
    - name: Make the cache's folder, and name this processor
      id: machine
      shell: bash
      # The engine is a native build, so it suits only processors with the same features.
      run: |
        sudo install -d -o "$USER" /var/cache/llamafleet-lab
        echo "cpu=$(grep -m 1 '^flags' /proc/cpuinfo | sha256sum | cut -c 1-12)" >> "$GITHUB_OUTPUT"

    - name: Restore the engines and the compiler's cache
      id: restore
      uses: actions/cache/restore@v4
      with:
        path: |
          /var/cache/llamafleet-lab/engine
          /var/cache/llamafleet-lab/ccache
        # Some parts compile an engine of their own, such as the one for arm64.
        key: engine-${{ steps.machine.outputs.cpu }}-${{ hashFiles('tests/lab/source.py', 'tests/lab/engine.*') }}-${{ inputs.parts }}
        restore-keys: engine-${{ steps.machine.outputs.cpu }}-

    - name: Run the suite
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        PARTS: ${{ inputs.parts }}
      run: sudo make "$SUITE" PARTS="$PARTS"

    - name: Let the runner read what root has written
      if: ${{ !cancelled() }}
      shell: bash
      run: sudo chmod -R a+rX /var/cache/llamafleet-lab/{engine,ccache}

    - name: Save the engines, also after a failed test
      if: ${{ !cancelled() && steps.restore.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v4
      with:
        path: |
          /var/cache/llamafleet-lab/engine
          /var/cache/llamafleet-lab/ccache
        key: ${{ steps.restore.outputs.cache-primary-key }}

    - name: Keep the output of each part
      if: failure()
      uses: actions/upload-artifact@v4
      with:
        name: logs-${{ inputs.suite }}-${{ inputs.parts }}
        path: /var/cache/llamafleet-lab/logs
