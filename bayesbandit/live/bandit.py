"""One running study: decisions out, rewards in."""

import copy
import os
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from bayesbandit.arms import read_arms
from bayesbandit.arms.availability import available_rows
from bayesbandit.arms.conversion import starting_point
from bayesbandit.arms.sizes import MOST_NUMBERS
from bayesbandit.beliefs import Feedback
from bayesbandit.checks import Bools, Floats, brief, real_number, whole_number
from bayesbandit.live import inputs, outcomes, secret
from bayesbandit.live.events import Added, Chose, Dropped, Given, Reported, Resolved, Restored
from bayesbandit.live.express import ExpressJournal
from bayesbandit.live.journal import Decision, Journal
from bayesbandit.live.settings import Arguments
from bayesbandit.live.stored import StoredJournal, opened, replayed, saved
from bayesbandit.live.updating import Updating
from bayesbandit.parallel.blocks import resolved_seed
from bayesbandit.policies import Agent, Policy
from bayesbandit.policies.agent import FIRST
from bayesbandit.policies.guardrails import checked_better, checked_guardrails
from bayesbandit.policies.policy import checked_policy
from bayesbandit.store import StoreError

MOST_DECISIONS = 10_000_000


class LiveBandit(Updating):
    """A live study without its reports. `bb.Bandit` adds those, and describes the arguments."""

    def __init__(
        self,
        arms: Any,
        policy: Policy | None = None,
        seed: int | None = None,
        *,
        better: str | Mapping[str, str] | None = None,
        horizon: int | None = None,
        costs: Any = None,
        budget: Any = None,
        store: str | os.PathLike[str] | None = None,
        replay: str | os.PathLike[str] | None = None,
        learn: bool = False,
        floor: float | None = None,
        guardrails: Any = None,
    ) -> None:
        arms, pulls = starting_point(arms, learn)
        better, directions = checked_better(better, arms := read_arms(arms))
        floor = None if floor is None else real_number("floor", floor, 0, 1)
        guardrails = None if guardrails is None else copy.deepcopy(checked_guardrails(guardrails, arms))
        seed = None if seed is None else resolved_seed(seed)
        horizon = None if horizon is None else whole_number("horizon", horizon, 1)
        policy = None if policy is None else copy.deepcopy(checked_policy(policy))
        given = Arguments(arms, policy, seed, better, horizon, costs, budget, floor, guardrails, directions)
        if store is not None:
            self._journal = stored = opened(store, given, replay)
            settings = stored.arm_models.settings
        elif replay is not None:
            self._journal, settings = replayed(replay, given)
        else:
            settings = given.new_study(resolved_seed(None))
            if settings.arms.structured or arms.outcomes:
                self._journal = Journal(settings.fresh_agent)
            else:
                self._journal = ExpressJournal(settings)
            self._journal.state  # noqa: B018
        self.policy, self.seed, self.better = settings.policy, settings.seed, settings.better
        self._settings, self._keyed, self._saves = settings, settings.keyed, dict[str, int]()
        self._rehearsal = seed is not None and not settings.keyed and store is None and replay is None
        self._express = self._journal if isinstance(self._journal, ExpressJournal) else None
        if pulls is not None:
            self._begin_with(Feedback(np.zeros_like(pulls.arms), *pulls))

    def _begin_with(self, rows: Feedback) -> None:
        """A study's first data, which one that is reopened has already."""
        try:
            with self._journal.writing():
                if len(self._journal) == 1:
                    self._learn(rows)
                first = next((event.feedback for _, event in self._journal.events(1, 3, Given)), None)
                if first is None or not np.array_equal(np.c_[first.rewards][:, 0], rows.rewards):
                    raise StoreError(
                        "The study did not begin with this model's rows. Open it without learn=True, and "
                        "give any rows that it lacks to update."
                    )
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the store. Every call has saved its own record, so nothing is lost without this."""
        self._journal.close()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a bandit in memory to a store, from which `Bandit(arms, store=path)` goes on as it would.

        Parameters
        ----------
        path
            The store's file. This bandit stays in memory, and saving there again adds what has happened
            since.
        """
        if isinstance(journal := self._journal, StoredJournal):
            raise ValueError(
                f"This bandit saves every call in {journal.store.path}. For a copy, copy that file."
            )
        with journal.writing():
            saved(journal, self._settings, path, self._saves)

    def __repr__(self) -> str:
        agent = self._agent
        counts = f"{agent.tally.count.sum():.0f} rewards, {self._pending().sum():.0f} pending"
        return f"Bandit({brief(self._open_arms())}, {self.policy!r}: {counts})"

    def choose(self, context: Any = None, *, time: Any = None, available: Any = None) -> Decision:
        """Pick an arm. Its reward is pending until `observe` has it.

        Parameters
        ----------
        context
            The row of features, where the models read one: an array, or a mapping or Series by name.
        time
            A number, a date or text. It is only recorded, unless the model declares a delay.
        available
            The arms that this one decision may take.

        Returns
        -------
        Decision
            With `id`, `arm` and the `probability` that the arm had.
        """
        if self._express is not None and time is None and available is None:
            return self._express.choose(context)
        with (journal := self._journal).writing():
            agent = journal.state.agent
            context = inputs.only_row(agent.arms.situations(context))
            if available is not None or self._settings.guardrails:
                available = self._allowed(agent, context, available, 1)
            event = self._decide(agent, 1, context, time, available)
            return Decision(event, agent.arms.label(np.array(event.arms[0])), journal)

    def choose_many(
        self, count: Any = None, context: Any = None, *, time: Any = None, available: Any = None
    ) -> pd.DataFrame:
        """Make a batch of up to 10 million decisions, each drawn afresh.

        Parameters
        ----------
        count, context
            How many, or else a row of features for each.
        time
            As in `choose`.
        available
            Arms for all the decisions, or a list or a row of flags for each.

        Returns
        -------
        DataFrame
            The `id` and `arm` of each.
        """
        with self._journal.writing(), self._journal.naming():
            if context is None and pd.api.types.is_list_like(count):
                count, context = None, count
            agent = self._agent
            rows = agent.arms.situations(context)
            available = None if available is None else available_rows(agent.arms, available)
            if count is None and (rows is not None or (available is not None and len(available) > 1)):
                count = max(len(x) for x in (rows, available) if x is not None)
            count = whole_number("count", count, 0, MOST_DECISIONS)
            rows, first = inputs.matched(rows, count, "decisions"), agent.step
            arms: list[Any] = []
            # Forgetting, which moves the guardrails with each decision, never batches.
            allowed = self._allowed(agent, rows, available, count) if count else None
            if count and agent.batches(allowed):
                if count * len(agent.arms) > MOST_NUMBERS:
                    raise ValueError(
                        f"{count:,} decisions among {len(agent.arms):,} arms need more than the limit of "
                        f"{MOST_NUMBERS:,} numbers. Ask for {MOST_NUMBERS // len(agent.arms):,} at a time."
                    )
                arms += self._decide(agent, count, rows, time, allowed).arms
            else:
                with self._journal.all_or_nothing():
                    for i in range(count):
                        row, own = (None if x is None else x[[i % len(x)]] for x in (rows, available))
                        arms += self._decide(agent, 1, row, time, self._allowed(agent, row, own, 1)).arms
            ids = np.arange(first, first + count)
            return pd.DataFrame({"id": ids, "arm": agent.arms.labels(arms)})

    def _decide(
        self, agent: Agent, count: int, context: Floats | None, time: Any, available: Bools | None
    ) -> Chose:
        if context is not None:
            self._journal.note_features()
        if agent.arms.delayed:
            self._journal.wait_until(self._journal.state, time)
        if self._keyed:
            secret.rekey(agent.rng, self.seed, agent.step)
        lottery = agent.propose(context, available)
        rows = FIRST if count == 1 else np.zeros(count, dtype=np.int64)
        chosen = agent.draw(lottery if count == 1 or lottery.rows == count else lottery.take(rows))
        # A tuple of numbers, unlike a list, is no burden to the garbage collector.
        event = Chose(agent.step, tuple(chosen.tolist()), context, time, available=available)
        self._journal.decide(event, lottery, rows, chosen)
        return event

    def observe(
        self,
        decision: int | Decision,
        reward: Any,
        *,
        censored: bool = False,
        time: Any = None,
        trials: Any = None,
        exposure: Any = None,
        **details: Any,
    ) -> None:
        """Give a decision its reward: at any time, in any order, once.

        Parameters
        ----------
        decision
            Its id, or the decision itself.
        reward
            A number, or what a structured action asks for, such as a duel's winner. Where a pull has several
            outcomes, a mapping from any of their names to values; the rest may follow.
        censored
            Whether the reward is a time at which the event had not yet happened. With several outcomes it
            names them.
        time
            As in `choose`.
        trials, exposure
            These make the reward a total, as in `update`.
        **details
            What a structured action also asks for, such as `next_state` or `cost`.
        """
        bare = censored is False and time is None and trials is None and exposure is None and not details
        if self._express is not None and bare and self._express.observe(decision, reward):
            return
        with (journal := self._journal).writing():
            state = journal.state
            if state.agent.outcomes is not None:
                if details or trials is not None or exposure is not None:
                    outcomes.refuse_extras(details | {"trials": trials, "exposure": exposure})
                part = outcomes.reported(state.arms, self._id(decision), reward, censored, time)
                part.values = {name: x for name, x in part.values.items() if x is not None}
                if not part.values:
                    raise ValueError(
                        f"No outcome has a value in {brief(reward)}. If none ever will, use mark_lost."
                    )
                self._report(part)
                return
            arms, chose = state.agent.arms, journal.awaited(number := self._awaiting(decision), state)
            event = inputs.answer(arms, number, chose, reward, censored, time, details)
            journal.record(inputs.with_size(arms, event, chose, {"trials": trials, "exposure": exposure}))

    def _report(self, event: Reported) -> None:
        state = self._journal.state
        if event.decision in state.pending:
            outcomes.refuse_repeats(event, state.reported.get(event.decision))
        else:
            outcomes.refuse_repeats(
                event, outcomes.by_decision(self._reports(event.decision).values())[event.decision]
            )
        self._journal.record(event)

    def _reports(self, decision: int) -> dict[int, Reported]:
        """Those that stand, by record."""
        return {number: x for number, x in self._journal.standing(None, Reported) if x.decision == decision}

    def mark_lost(self, decision: int | Decision, outcome: Any = None, *, time: Any = None) -> None:
        """Say that a decision's reward will never come, so that it no longer counts as pending.

        Parameters
        ----------
        decision
            Its id, or the decision itself.
        outcome
            Of several outcomes, the name of one or a list; by default all that are still out.
        time
            As in `choose`.
        """
        with self._journal.writing():
            state = self._journal.state
            if state.arms.outcomes:
                known = state.reported.get(number := self._id(decision))
                out = [name for name in state.arms.outcomes if known is None or name not in known.values]
                self._report(
                    outcomes.lost(
                        state.arms, number, (out or state.arms.outcomes) if outcome is None else outcome, time
                    )
                )
            elif outcome is not None:
                raise ValueError(f"A pull has one reward, and no outcome {brief(outcome)}.")
            else:
                self._journal.record(Resolved(self._awaiting(decision), None, False, time))

    def correct(
        self,
        decision: int | Decision,
        reward: Any,
        *,
        censored: bool | None = None,
        reason: str = "",
        trials: Any = None,
        exposure: Any = None,
        **details: Any,
    ) -> None:
        """Replace a decision's reward, or its loss. The log keeps both.

        The study goes on as if it had been given this reward in the first place.

        Parameters
        ----------
        decision, reward
            As in `observe`. Of several outcomes, only those named change, and None is a loss.
        censored
            It must be given if the earlier reward was censored.
        reason
            Text for the log.
        trials, exposure, **details
            As in `observe`. Where they are left out, the earlier ones hold.
        """
        with self._journal.writing():
            number, arms = self._id(decision), self._journal.state.arms
            if arms.outcomes:
                outcomes.refuse_extras(details | {"trials": trials, "exposure": exposure})
                self._journal.correct(
                    outcomes.corrected(arms, number, self._reports(number), reward, censored), str(reason)
                )
                return
            if number in self._journal.state.pending:
                raise ValueError(f"Decision {number} has no reward to correct. Use observe.")
            record, wrong = self._resolution(number)
            chose = next(
                event
                for _, event in self._journal.events(1, record, Chose)
                if event.first + len(event.arms) > number
            )
            if wrong.censored and censored is None:
                raise ValueError(
                    f"The reward of decision {number} was censored. Say whether the right one is, with "
                    "censored=True or censored=False."
                )
            before = inputs.report(arms, chose.arms[number - chose.first], wrong)
            details = details or {name: x for name, x in before.items() if name != "reward"}
            flag = False if censored is None else censored
            right = inputs.answer(arms, number, chose, reward, flag, wrong.time, details)
            right.trials = wrong.trials
            right = inputs.with_size(arms, right, chose, {"trials": trials, "exposure": exposure})
            self._journal.correct({record: right}, str(reason))

    def retract(self, record: int, *, reason: str = "") -> None:
        """Withdraw a reward, a loss or data from `update`. Its decision is then pending again.

        Parameters
        ----------
        record
            Its number in `log()`.
        reason
            Text for the log.
        """
        with self._journal.writing():
            journal = self._journal
            record = whole_number("record", record, 1)
            events = journal.events(record, min(record + 1, len(journal)), Resolved, Reported, Given)
            if not any(events) or journal.corrections().get(record, True) is None:
                raise ValueError(f"Record {record} is not a reward or data that still stands. See log().")
            journal.correct({record: None}, str(reason))

    def _id(self, decision: Any) -> int:
        if isinstance(decision, Decision):
            if decision._journal is not self._journal:
                raise ValueError(f"{decision!r} was made by another bandit. If that is meant, pass its id.")
            decision = decision.id
        if type(decision) is not int:
            decision = whole_number("A decision id", decision)
        if not 0 <= decision < self._agent.step:
            raise ValueError(f"There is no decision {decision}. Use the id that choose() gave.")
        return decision

    def _awaiting(self, decision: Any) -> int:
        if (number := self._id(decision)) not in self._journal.state.pending:
            reward = self._resolution(number)[1].reward
            has = "was marked lost" if reward is None else f"already has the reward {reward:g}"
            raise ValueError(f"Decision {number} {has}. To change that, use correct.")
        return number

    def _resolution(self, decision: int) -> tuple[int, Resolved]:
        """The record that stands for a decision's reward or loss. Most slips concern a recent one."""
        journal, stop, size = self._journal, len(self._journal), 64
        while stop > 1:
            start = max(stop - size, 1)
            for record, event in reversed(list(journal.events(start, stop, Resolved))):
                if event.decision == decision:
                    return record, cast(Resolved, journal.corrections(record).get(record) or event)
            stop, size = start, min(2 * size, 2**16)
        raise ValueError(f"Decision {decision} pulled nothing, so it takes no reward.")

    def add_arm(self, name: Any, model: Any = None) -> None:
        """Open a new arm at its prior.

        Parameters
        ----------
        name
            The arm's name.
        model
            Its PyMC model, which may be left out where all arms share one.
        """
        with self._journal.writing():
            arms = self._journal.state.arms
            if name in arms.names:
                dropped = "" if name in self._open_arms() else ", which was dropped. Use restore_arm"
                raise ValueError(f"There is already an arm {name!r}{dropped or '. Choose another name'}.")
            self._journal.record(Added(arms.newcomer(name, model)))

    def drop_arm(self, name: Any) -> None:
        """Choose this arm no more, unless it is restored. Its pending decisions can still be observed.

        Parameters
        ----------
        name
            The arm's name.
        """
        with self._journal.writing():
            number, open_arms = (arms := self._agent.arms).number(name), self._open_arms()
            if name not in open_arms or len(open_arms) == 1:
                raise ValueError(
                    f"Arm {name!r} is {'the only one left' if name in open_arms else 'already dropped'}."
                )
            arms.check_drop(self._agent.available & (np.arange(len(arms)) != number))
            self._journal.record(Dropped(number))

    def restore_arm(self, name: Any) -> None:
        """Open a dropped arm again, with all that was learned of it.

        Parameters
        ----------
        name
            The arm's name.
        """
        with self._journal.writing():
            if self._agent.available[0, number := self._agent.arms.number(name)]:
                raise ValueError(f"Arm {name!r} is not dropped.")
            self._journal.record(Restored(number))
