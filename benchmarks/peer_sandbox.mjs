// sandbox-runtime as an initialised library. It runs each line of its input, and prints the status.
import { SandboxManager } from '@anthropic-ai/sandbox-runtime'
import { spawnSync } from 'node:child_process'
import { createInterface } from 'node:readline'

await SandboxManager.initialize({
  network: { allowedDomains: ['example.com'], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: [process.env.HOME], denyWrite: [] },
})
process.chdir(process.env.HOME)
for await (const line of createInterface({ input: process.stdin })) {
  const command = await SandboxManager.wrapWithSandbox(line)
  console.log(spawnSync(command, { shell: true, stdio: ['ignore', 'ignore', 'inherit'] }).status)
}
