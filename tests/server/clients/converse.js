// Holds the conversation of test_clients.py with the client that is named, and prints its answers.
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const { OPENAI_BASE_URL: baseURL, OPENAI_API_KEY: apiKey, SCRIPT } = process.env;
const { system, said, weather, cities } = JSON.parse(SCRIPT);
const description = "Get the weather in a city.";
const parameters = z.object({ city: z.enum(cities) });

// Each takes a turn, adds its messages to the history, and returns the text that was streamed.
async function official(history, tools) {
  const get_weather = {
    name: "get_weather",
    description,
    parameters: z.toJSONSchema(parameters),
    function: () => weather,
  };
  const request = { model: "agent", messages: [{ role: "system", content: system }, ...history] };
  const { completions } = new OpenAI().chat;
  const stream = tools
    ? completions.runTools(
        {
          ...request,
          stream: true,
          tools: [{ type: "function", function: get_weather }],
          tool_choice: "required",
        },
        { maxChatCompletions: 1 },
      )
    : completions.stream(request);
  let text = "";
  stream.on("content", (piece) => (text += piece));
  await stream.done();
  const added = tools ? stream.messages.slice(request.messages.length) : [await stream.finalMessage()];
  history.push(...added);
  return tools ? text + (await official(history, false)) : text;
}

const vercel = (model) => async (history, tools) => {
  const get_weather = tool({ description, inputSchema: parameters, execute: () => weather });
  const result = streamText({
    model,
    instructions: system,
    messages: history,
    tools: tools ? { get_weather } : undefined,
    prepareStep: ({ stepNumber }) => (tools ? { toolChoice: stepNumber ? "none" : "required" } : {}),
    stopWhen: stepCountIs(2),
    onError: ({ error }) => {
      throw error;
    },
  });
  let text = "";
  for await (const piece of result.textStream) text += piece;
  if (!((await result.usage).totalTokens > 0)) throw new Error("No usage was reported.");
  history.push(...(await result.responseMessages));
  return text;
};

const take = {
  "openai-node": official,
  "ai-sdk": vercel(createOpenAI({ baseURL, apiKey }).chat("agent")),
  "ai-sdk-compatible": vercel(
    createOpenAICompatible({ name: "threadkeep", baseURL, apiKey, includeUsage: true })("agent"),
  ),
}[process.argv[2]];

function say(history, content, tools = false) {
  history.push({ role: "user", content });
  return take(history, tools);
}

const history = [];
const answers = [await say(history, said.ask, true)];
const beforeEdit = [...history];
answers.push(await say(history, said.mistake), await say(history, said.thanks));
answers.push(await say(beforeEdit, said.correction), await say([], said.later));
console.log(JSON.stringify(answers));
