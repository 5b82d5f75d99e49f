"""Opens the models that ToolAnchor consults: behind an endpoint, or loaded into this process."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from turncredit.anchors.asking import CUT_OFF, DECLINED, TOO_LONG, UNAVAILABLE, Answer, Asker
from turncredit.anchors.proposals import Proposal, Rejection
from turncredit.anchors.questions import Question, trial
from turncredit.anchors.served import Served
from turncredit.config import Config, SamplerConfig, TeacherConfig
from turncredit.credentials import quoted
from turncredit.envs import Environment
from turncredit.episodes.forest import Group, Message, Task
from turncredit.errors import TurncreditError
from turncredit.sampling.loop import in_lanes
from turncredit.sampling.sampler import Request
from turncredit.stages.run import Run, store_of
from turncredit.training.hub import context_limit, fetch_model, pin_model

if TYPE_CHECKING:
    from turncredit.stages.agent import Agent

LOCAL_CONTEXT = 32768
OUTAGE = 8  # episodes in a row that got no answer


def check_anchor(config: Config, environment: type[Environment]) -> None:
    anchor = config.anchor
    if not config.uses_anchors:
        return
    if not anchor.teachers:
        raise TurncreditError("toolanchor needs anchor.teachers, as in [{url: https://HOST/v1, model: NAME}]")
    if any(each.scripted for each in anchor.teachers) and not environment.provides("scripted_teacher"):
        raise TurncreditError(f"anchor.teachers: {config.env.name} has no scripted_teacher method; name a model")
    if anchor.judge and anchor.judge.scripted:
        raise TurncreditError("anchor.judge cannot be scripted; name a model, or leave the check to anchor.resumes")
    if anchor.resumes in (1, 2):
        raise TurncreditError("anchor.resumes should be 0, or at least 3: fewer can show no clear gain")
    if anchor.verify and not (anchor.resumes or anchor.judge):
        raise TurncreditError("with anchor.resumes at 0, nothing attributes a success to its anchor; set anchor.judge")


def try_teachers(config: Config) -> None:
    """One short question to each endpoint, so that a wrong address or key is met before any GPU starts."""
    anchor = config.anchor.model_copy(update={"retries": min(config.anchor.retries, 2)})
    consulted = [*anchor.teachers, anchor.judge if anchor.verify else None] if config.uses_anchors else []
    for teacher in (each for each in consulted if each and not each.scripted):
        try:
            asyncio.run(Served(teacher, anchor).answer(trial())) if teacher.url else pin_model(teacher.model)
        except (Rejection, TurncreditError) as error:
            raise TurncreditError(f"anchor: {teacher.model}: {getattr(error, 'detail', error)}") from None


def consult(
    run: Run,
    teacher: TeacherConfig,
    budget: int,
    work: Callable[[Asker, Proposal], Awaitable[None]],
    proposals: Sequence[Proposal],
) -> None:
    """Does `work` on each proposal, which a `Rejection` rejects. An outage fails the stage, once the rest is stored."""
    settings, stores = run.config.anchor, [run.store, *map(store_of, run.resumes)]

    lost: list[Proposal] = []
    in_a_row = 0

    async def on_all(asker: Asker) -> None:
        async def on_one(proposal: Proposal) -> None:
            nonlocal in_a_row
            if in_a_row < OUTAGE:  # or else each of the rest would wait out all its retries too
                with proposal.checking():
                    await work(asker, proposal)
                if proposal.rejection in (UNAVAILABLE, DECLINED):
                    lost.append(proposal)
                in_a_row = in_a_row + 1 if proposal.rejection == UNAVAILABLE or in_a_row >= OUTAGE else 0

        await in_lanes(on_one, proposals, settings.requests)

    if teacher.url:
        asyncio.run(on_all(Asker(Served(teacher, settings), stores, budget)))
    elif proposals:
        with _agent(run.config, teacher) as agent:
            agent.wait(on_all(Asker(_Local(agent), stores, budget)))
    if in_a_row >= OUTAGE or len(lost) > run.config.rollout.max_error_share * len(proposals):
        raise TurncreditError(
            f"{teacher.model} gave no answer on {len(lost)} of {len(proposals)} episodes ({quoted(lost[0].detail)}); "
            "its other answers are kept, so resume the run, or raise rollout.max_error_share with resume_from"
        )


def _agent(config: Config, teacher: TeacherConfig) -> "Agent":
    from turncredit.stages.agent import Agent

    model = pin_model(teacher.model)
    context = min(context_limit(fetch_model(model)) or LOCAL_CONTEXT, LOCAL_CONTEXT)
    limits = {"max_context_tokens": context, "cache_tokens": context, "template_options": {"enable_thinking": False}}
    changes = {"lora": None, "sampler": SamplerConfig(), "rollout": config.rollout.model_copy(update=limits)}
    return Agent(model, config.model_copy(update=changes | {"model": model}), gathers=False)


class _Local:
    """It answers greedily. Nothing holds it to the schema, but its answer is begun for it."""

    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self.identity = [agent.config.model, agent.config.anchor.max_reply_tokens]

    def most_tokens(self, question: Question[Any]) -> int:
        return 0

    async def answer(self, question: Question[Any]) -> Answer:
        chat, config, sampler = self._agent.chat, self._agent.config, self._agent.serving.sampler
        brief, record = (message["content"] for message in question.messages)
        start = f'{{"{next(iter(question.form.model_fields))}": "'
        prompt = chat.prompt([Message("system", brief), Message("user", record)], [], []) + chat.encode(start)
        if (room := min(config.anchor.max_reply_tokens, config.rollout.max_context_tokens - len(prompt))) < 1:
            raise Rejection(TOO_LONG)
        with sampler.lane():
            async with sampler.seat(Group(Task(""))) as sample:
                reply = await sample(Request(prompt, room, 0.0, 0, chat.stop_ids))
        return Answer(start + chat.decode(reply.tokens), fault=CUT_OFF if reply.stop == "length" else None)
