"""One model call through each supported client and framework, for the cap tests and `benchmarks/client_caps.py`.

Each function takes a guard, a mock server's URL, the prompt, whether to stream, and tools. It applies no guard to an
SDK client, and only the framework's integration to an agent.
"""

import asyncio
import contextlib
import functools
import json
import threading

from support.provider_server import BEDROCK_MODEL
from support.providers import MODELS_BY_API, send_prompt

MAX_TOKENS = 1_000

_aws_session_lock = threading.Lock()  # a session is slow to create, and is not thread-safe


def call_anthropic(guard, url, prompt, stream):
    from anthropic import Anthropic

    with Anthropic(api_key="dummy", base_url=url) as client:
        list(send_prompt(client, "anthropic", prompt, stream=stream))


def call_anthropic_bedrock(guard, url, prompt, stream):
    from anthropic import AnthropicBedrock

    with AnthropicBedrock(base_url=url) as client:
        list(send_prompt(client, "anthropic", prompt, stream=stream, model=BEDROCK_MODEL))


def call_openai_chat(guard, url, prompt, stream, api="chat"):
    from openai import OpenAI

    with OpenAI(api_key="dummy", base_url=f"{url}/v1") as client:
        list(send_prompt(client, api, prompt, stream=stream))


def call_openai_responses(guard, url, prompt, stream):
    call_openai_chat(guard, url, prompt, stream, "responses")


def call_google(guard, url, prompt, stream):
    from google import genai

    async def send_async():
        client = genai.Client(api_key="dummy", http_options={"base_url": url})
        try:
            reply = await send_prompt(client, "google", prompt, stream=stream, is_async=True, model="gemini-2.5-pro")
            return [chunk async for chunk in reply] if stream else reply
        finally:
            await client.aio.aclose()
            client.close()

    asyncio.run(send_async())


@functools.cache
def get_aws_session():
    from boto3 import Session

    return Session("dummy", "dummy", region_name="us-east-1")


def create_bedrock_client(url, **options):
    from botocore.config import Config

    with _aws_session_lock:
        return get_aws_session().client("bedrock-runtime", endpoint_url=url, config=Config(**options))


def send_converse(client, prompt, stream, max_tokens=MAX_TOKENS):
    request = {"modelId": BEDROCK_MODEL, "messages": [{"role": "user", "content": [{"text": prompt}]}]}
    request |= {"inferenceConfig": {"maxTokens": max_tokens}} if max_tokens else {}
    return list(client.converse_stream(**request)["stream"]) if stream else client.converse(**request)


def call_bedrock_converse(guard, url, prompt, stream):
    with contextlib.closing(create_bedrock_client(url)) as client:
        send_converse(client, prompt, stream)


def call_bedrock_invoke(guard, url, prompt, stream):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": MAX_TOKENS, "messages": build_messages(prompt)}
    with contextlib.closing(create_bedrock_client(url)) as client:
        if stream:
            assert list(client.invoke_model_with_response_stream(modelId=BEDROCK_MODEL, body=json.dumps(body))["body"])
        else:
            assert json.load(client.invoke_model(modelId=BEDROCK_MODEL, body=json.dumps(body))["body"])["content"]


def build_litellm_request(url, prompt, stream, model):
    request = {"model": model, "messages": build_messages(prompt), "max_tokens": MAX_TOKENS, "stream": stream}
    return request | (
        {"aws_bedrock_runtime_endpoint": url} if "bedrock" in model else {"api_base": url, "api_key": "x"}
    )


def call_litellm(guard, url, prompt, stream, model="anthropic/claude-sonnet-4-5"):
    from litellm import completion

    list(completion(**build_litellm_request(url, prompt, stream, model)))


def call_litellm_async(guard, url, prompt, stream, model="openai/gpt-4o"):
    from litellm import acompletion

    async def send_async():
        reply = await acompletion(**build_litellm_request(url, prompt, stream, model))
        return [chunk async for chunk in reply] if stream else reply

    asyncio.run(send_async())


def run_pydantic_ai(guard, url, prompt, stream, tools=()):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from agentobs.integrations.pydantic_ai import GuardCapability

    async def run_async():
        async with AsyncOpenAI(api_key="dummy", base_url=url) as client:
            model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
            agent = Agent(model, tools=tools, capabilities=[GuardCapability(guard)])
            if not stream:
                return await agent.run(prompt, model_settings={"max_tokens": MAX_TOKENS})
            async with agent.run_stream(prompt, model_settings={"max_tokens": MAX_TOKENS}) as result:
                return await result.get_output()

    asyncio.run(run_async())


def run_openai_agents(guard, url, prompt, stream, tools=()):
    import agents
    from openai import AsyncOpenAI

    from agentobs.integrations.openai_agents import guard_agent

    async def run_async():
        async with AsyncOpenAI(api_key="dummy", base_url=url) as client:
            agent = agents.Agent(
                "a",
                model=agents.OpenAIResponsesModel("gpt-4o", client),
                model_settings=agents.ModelSettings(max_tokens=MAX_TOKENS),
                tools=list(map(agents.function_tool, tools)),
            )
            if not stream:
                return await agents.Runner.run(guard_agent(guard, agent), prompt)
            return [
                event async for event in agents.Runner.run_streamed(guard_agent(guard, agent), prompt).stream_events()
            ]

    agents.set_tracing_disabled(True)
    asyncio.run(run_async())


def run_langchain(guard, url, prompt, stream, tools=()):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic

    from agentobs.integrations.langchain import GuardMiddleware

    model = ChatAnthropic(
        model=MODELS_BY_API["anthropic"], api_key="dummy", base_url=url, max_tokens=MAX_TOKENS, streaming=stream
    )
    create_agent(model, tools, middleware=[GuardMiddleware(guard)]).invoke({"messages": prompt})


def run_google_adk(guard, url, prompt, stream, tools=()):
    from google.adk.agents import Agent, RunConfig
    from google.adk.agents.run_config import StreamingMode
    from google.adk.apps import App
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner

    from agentobs.integrations.google_adk import GuardPlugin

    model = Gemini(model="gemini-2.5-pro", client_kwargs={"api_key": "dummy", "http_options": {"base_url": url}})
    agent = Agent(name="a", model=model, tools=list(tools), generate_content_config={"max_output_tokens": MAX_TOKENS})
    runner = InMemoryRunner(app=App(name="a", root_agent=agent, plugins=[GuardPlugin(guard)]))
    run_config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
    asyncio.run(runner.run_debug(prompt, run_config=run_config, quiet=True))


def run_strands(guard, url, prompt, stream, tools=()):
    import strands
    from strands.models import BedrockModel

    from agentobs.integrations.strands import GuardPlugin

    with _aws_session_lock:
        options = {"model_id": BEDROCK_MODEL, "max_tokens": MAX_TOKENS, "streaming": stream}
        model = BedrockModel(boto_session=get_aws_session(), endpoint_url=url, **options)
    strands.Agent(model, tools=list(map(strands.tool, tools)), plugins=[GuardPlugin(guard)], callback_handler=None)(
        prompt
    )


def run_smolagents(guard, url, prompt, stream, tools=()):
    import smolagents

    from agentobs.integrations.smolagents import guard_agent

    model = smolagents.OpenAIModel("gpt-4o", api_base=url, api_key="dummy", max_tokens=MAX_TOKENS)
    agent = smolagents.ToolCallingAgent(
        list(map(smolagents.tool, tools)), model, stream_outputs=stream, verbosity_level=-1, max_steps=3
    )
    guard_agent(guard, agent).run(prompt)


def build_messages(prompt):
    return [{"role": "user", "content": prompt}]


CLIENT_CALLS = {
    "Anthropic": call_anthropic,
    "Anthropic on Bedrock": call_anthropic_bedrock,
    "OpenAI Chat Completions": call_openai_chat,
    "OpenAI Responses": call_openai_responses,
    "Google GenAI": call_google,
    "boto3 Converse": call_bedrock_converse,
    "boto3 InvokeModel": call_bedrock_invoke,
}
FRAMEWORK_RUNS = {"Pydantic AI": run_pydantic_ai, "OpenAI Agents": run_openai_agents, "LangChain": run_langchain}
LITELLM_CALLS = {"LiteLLM": call_litellm, "LiteLLM async": call_litellm_async}
PINNED_FRAMEWORK_RUNS = {"Google ADK": run_google_adk, "Strands": run_strands, "smolagents": run_smolagents}
