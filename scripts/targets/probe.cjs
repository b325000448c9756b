// Answer questions about onnxruntime-web's WebAssembly build, a line of JSON for each. See `oracle.py`.
const readline = require("node:readline");
const ort = require("onnxruntime-web");

ort.env.wasm.numThreads = 1;
ort.env.logLevel = "fatal";

async function load(request) {
  const options = {
    executionProviders: ["wasm"],
    graphOptimizationLevel: request.optimize ? "all" : "disabled",
    logSeverityLevel: 4,
  };
  let session;
  try {
    session = await ort.InferenceSession.create(Buffer.from(request.model, "base64"), options);
  } catch (error) {
    return { load_error: String(error) };
  }
  try {
    if (request.run) await session.handler.run({}, Object.fromEntries(session.outputNames.map((n) => [n, null])), {});
    return {};
  } catch (error) {
    return { run_error: String(error) };
  } finally {
    await session.release();
  }
}

async function serve() {
  console.log = console.error; // the runtime prints too
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const answer = request.model ? await load(request) : { version: `onnxruntime-web ${ort.env.versions.web}` };
    process.stdout.write(JSON.stringify(answer) + "\n");
  }
}

serve();
